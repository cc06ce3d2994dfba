"""Nodes that scale and shift one value by constants, in a form that composes."""

import math
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphopt.ir import dtypes
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array, Tensor

AFFINE_OPS = ("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization")
_MAX_ELEMENTS = 1 << 16  # a larger constant is a weight in its own right
# Data lies near the shift that is taken from it. To scale or sum it first costs as many digits as
# the shift has before the point, and each type can spare this much.
_LARGEST_SHIFT = {dtypes.FLOAT16: 2**3, dtypes.FLOAT: 2**9, dtypes.DOUBLE: 2**30}
_ONE, _ZERO = np.ones(()), np.zeros(())


class Affine(NamedTuple):
    """source * scale + shift, in float64. The constants keep the rank that they broadcast to."""

    source: Value
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def is_exact(self) -> bool:
        """Whether it only scales by powers of two, which moves no rounding."""
        return not self.shifts and bool((abs(np.frexp(self.scale)[0]) == 0.5).all())

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.scale.shape, self.shift.shape)

    def after(self, first: "Affine") -> "Affine":
        return Affine(first.source, first.scale * self.scale, first.shift * self.scale + self.shift)


def as_affine(node: Node | None) -> Affine | None:
    """None unless the type is a float and all the constants are finite."""
    if node is None or node.op not in AFFINE_OPS or node.output.dtype not in dtypes.FLOATS:
        return None
    found = _normalization(node) if node.op == "BatchNormalization" else _arithmetic(node)
    if found is None or found.source.pinned or found.source.dtype != node.output.dtype:
        return None
    return found


def composes(first: Affine, second: Affine) -> bool:
    """Whether joining them only moves roundings, and doesn't undo one that the model relies on."""
    if math.prod(np.broadcast_shapes(first.shape, second.shape)) > max(
        math.prod(first.shape), math.prod(second.shape)
    ):
        return False
    # An infinity times 0 is NaN, and a huge factor may overflow on purpose.
    factors = np.abs(np.append(first.scale, second.scale))
    if not ((factors > 2**-40) & (factors < 2**40)).all():
        return False
    dtype, moved = first.source.dtype, first.shift * second.scale
    far = is_far_shift(first.shift, first.scale, dtype) or is_far_term(moved, dtype)
    if far and not second.is_exact:
        return False
    # (x + 2**23) - 2**23 rounds x, and (x - 1) + 1e-10 keeps a result from being 0.
    a, b = np.broadcast_arrays(moved, second.shift)
    small, large = np.minimum(abs(a), abs(b)), np.maximum(abs(a), abs(b))
    return bool(((small == 0) | ((small * 1024 > large) & (abs(a + b) * 16 > large))).all())


def largest_shift(dtype: int) -> int:
    return _LARGEST_SHIFT[dtype]


def is_far_shift(shift: ArrayLike, scale: ArrayLike, dtype: int) -> bool:
    """Whether x * scale + shift may centre data that lies far from zero."""
    return bool((np.abs(shift) > largest_shift(dtype) * np.abs(scale)).any())


def is_far_term(term: ArrayLike, dtype: int) -> bool:
    """Whether a sum in which this term cancels leaves too few digits for a result near 1."""
    return is_far_shift(term, 8, dtype)


def narrowed(numbers: Array, dtype: int) -> Array | None:
    """In the model's type, unless one of them would overflow there or lose its digits."""
    limits, numbers = np.finfo(dtypes.NATIVE[dtype]), np.asarray(numbers)
    largest = np.maximum(numbers.max(initial=0), -numbers.min(initial=0))
    # Beside much larger weights a tiny one may vanish, as it does in their sum.
    if not largest <= limits.max or 0 < largest < limits.tiny / limits.eps**0.5:
        return None
    return numbers.astype(limits.dtype, copy=False)


def _small_constant(tensor: Tensor | None) -> Array | None:
    if tensor is None or not 0 < tensor.size <= _MAX_ELEMENTS or tensor.dtype not in dtypes.FLOATS:
        return None
    return tensor.numpy().astype(np.float64)


def _arithmetic(node: Node) -> Affine | None:
    if node.op == "Neg":
        return Affine(node.inputs[0], -_ONE, _ZERO)
    for place, (source, other) in enumerate(permutations(node.inputs, 2)):
        if (
            source.tensor is None
            and other.tensor is not None
            and other.tensor.size <= _MAX_ELEMENTS
        ):
            numbers = _scale_and_shift(node.op, other.tensor, constant_comes_first=place == 1)
            return None if numbers is None else Affine(source, *numbers)
    return None


@lru_cache(1024)  # several rules ask about each node, in every round
def _scale_and_shift(
    op: str, tensor: Tensor, constant_comes_first: bool
) -> tuple[Array, Array] | None:
    constant = _small_constant(tensor)
    if constant is None or (op == "Div" and constant_comes_first):
        return None
    with np.errstate(all="ignore"):
        number = np.asarray(1 / constant) if op == "Div" else constant
    if not np.isfinite(number).all():
        return None
    if op == "Sub":
        return (-_ONE, number) if constant_comes_first else (_ONE, np.asarray(-number))
    return (_ONE, number) if op == "Add" else (number, _ZERO)


def _normalization(node: Node) -> Affine | None:
    source = node.inputs[0]
    training = node.attrs.get("training_mode") or len(node.outputs) > 1
    if training or not node.attrs.get("spatial", 1) or (source.rank or 0) < 2:
        return None
    found = [_small_constant(value.tensor) for value in node.inputs[1:]]
    per_channel = (-1,) + (1,) * ((source.rank or 0) - 2)
    arrays = [
        array.reshape(per_channel) for array in found if array is not None and array.ndim == 1
    ]
    if len(arrays) != 4 or len({array.shape for array in arrays}) != 1:
        return None
    gain, bias, mean, variance = arrays
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        shift = bias - mean * scale
    return Affine(source, scale, shift) if np.isfinite([scale, shift]).all() else None


def per_channel(constant: Array, rank: int, axis: int, channels: int) -> Array | None:
    """A constant as one number for each channel, if it varies along that axis alone."""
    shape = (1,) * (rank - constant.ndim) + constant.shape
    if len(shape) != rank or constant.size != shape[axis] or constant.size not in (1, channels):
        return None
    return np.broadcast_to(constant.reshape(-1), (channels,))
