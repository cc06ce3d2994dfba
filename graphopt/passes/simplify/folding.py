"""Constant folding in numpy, for the operators where it gives a runtime's very bits."""

import math
from collections.abc import Callable

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import ABSENT, Node, Value
from graphopt.ir.kernels import KERNELS, Kernel
from graphopt.ir.rules import rule
from graphopt.ir.target import Quirk, Target
from graphopt.ir.tensor import Array, Tensor

_ALREADY_FOLDED = ("Constant", "Identity")  # how a constant that is an output is spelled


def _divide(node: Node, arrays: list[Array]) -> Array | None:
    a, b = arrays
    if a.dtype.kind == "f":
        return np.asarray(a / b) if node.op == "Div" else None
    if not b.all():
        return None
    if node.op == "Mod":
        return np.asarray(np.fmod(a, b) if node.attrs.get("fmod") else np.mod(a, b))
    return np.asarray((a - np.fmod(a, b)) // b)


def _cast(node: Node, arrays: list[Array]) -> Array | None:
    data, target = arrays[0], dtypes.NATIVE[node.output.dtype]
    if data.dtype.kind == "f" and target.kind in "iu":
        # What doesn't fit gives another result on each processor.
        limits, wide = np.iinfo(target), data.astype(np.float64)
        if not ((wide >= limits.min) & (wide < limits.max)).all():
            return None
    return (data.astype(np.float32) if target == np.float16 else data).astype(target)


def _fill(node: Node, _arrays: list[Array]) -> Array | None:
    given = node.attrs.get("value")
    fill = np.float32(0) if given is None else given.numpy().reshape(())
    return np.full(dims.static(node.output.shape) or (), fill)


def _numpy(function: Callable[..., Array], kinds: str = "biuf") -> Kernel:
    def kernel(_node: Node, arrays: list[Array]) -> Array | None:
        return np.asarray(function(*arrays)) if arrays[-1].dtype.kind in kinds else None

    return kernel


_KERNELS: dict[str, Kernel] = {
    **KERNELS,
    "Add": _numpy(np.add),
    "Sub": _numpy(np.subtract),
    "Mul": _numpy(np.multiply),
    "Div": _divide,
    "Mod": _divide,
    "Neg": _numpy(np.negative),
    "Abs": _numpy(np.abs),
    "Sqrt": _numpy(np.sqrt),
    "Reciprocal": _numpy(np.reciprocal, "f"),
    "Floor": _numpy(np.floor),
    "Ceil": _numpy(np.ceil),
    "Equal": _numpy(np.equal),
    "Less": _numpy(np.less),
    "Greater": _numpy(np.greater),
    "LessOrEqual": _numpy(np.less_equal),
    "GreaterOrEqual": _numpy(np.greater_equal),
    "Not": _numpy(np.logical_not),
    "And": _numpy(np.logical_and),
    "Or": _numpy(np.logical_or),
    "Where": _numpy(np.where, "biu"),  # floats: see Quirk.WHERE_LOSES_SIGN_OF_ZERO
    "Range": _numpy(lambda *ends: np.arange(*(e.item() for e in ends), dtype=ends[0].dtype), "i"),
    "Cast": _cast,
    "ConstantOfShape": _fill,
}


def result_bytes(value: Value) -> int | None:
    """None unless the shape is fixed and numpy has the type."""
    shape = dims.static(value.shape)
    if shape is None or value.dtype not in dtypes.NATIVE:
        return None
    return math.prod(shape) * dtypes.NATIVE[value.dtype].itemsize


def overflows_half(result: Array, target: Target) -> bool:
    """Whether storing it would make final an overflow that the runtime may yet undo."""
    carried = result.dtype == np.float16 and target.has(Quirk.HALF_IS_CARRIED_AS_FLOAT)
    return carried and not np.isfinite(result).all()


@rule()
def fold_known_elements(node: Node, build: Builder) -> Value | None:
    """Shape arithmetic whose result doesn't depend on the input becomes a constant."""
    if len(node.outputs) != 1 or node.output.elements is None or node.op in _ALREADY_FOLDED:
        return None
    elements = node.output.elements
    if not all(isinstance(item, int) for item in elements.flat):
        return None
    return build.constant(elements, node.output.dtype)


@rule(*facts.VIEWS)
def fold_view(node: Node, build: Builder) -> Value | None:
    """Needs no numbers, so a weight stays on disk."""
    tensor, shape = node.inputs[0].tensor, dims.static(node.output.shape)
    if tensor is None or tensor.span is None or shape is None or node.op == "Identity":
        return None
    return build.constant(Tensor(tensor.dtype, shape, span=tensor.span))


@rule(*(op for op in _KERNELS if op != "Identity"))
def fold_constant(node: Node, build: Builder) -> Value | None:
    tensors = [value.tensor for value in node.inputs if value is not ABSENT]
    if None in tensors or any(value.dtype not in dtypes.NATIVE for value in node.inputs[:1]):
        return None
    size = result_bytes(node.output)
    if size is None or build.budget.growth(size, node.outputs) is None:
        return None
    try:
        with np.errstate(all="ignore"):
            result = _KERNELS[node.op](node, [t.numpy() for t in tensors if t is not None])
    except (IndexError, ValueError, TypeError):
        return None  # it would fail in a runtime too, if it ever ran
    if result is None or result.shape != node.output.shape:
        return None
    if result.dtype != dtypes.NATIVE[node.output.dtype]:
        return None
    computed = node.op not in KERNELS
    return None if computed and overflows_half(result, build.target) else build.constant(result)
