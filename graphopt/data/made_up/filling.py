"""Fills a model's inputs with numbers of a given style."""

import math
import zlib
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from graphopt.data.made_up.hints import Hints, hints_for
from graphopt.data.made_up.sizes import OFFSETS, Shapes
from graphopt.data.made_up.tables import Columns
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.proto import TypeProto
from graphopt.ir.tensor import Array
from graphopt.runtimes import Values

_KNOB = 4  # an input of so few numbers may be a speed or a scale, which must not come near zero
_WORDS = np.array(["one", "two", "Three", "four five", "6", ""], object)


class Style(Enum):
    PLAIN = auto()  # normal floats, full masks, true conditions
    QUIET = auto()  # smaller floats, padded masks
    WIDE = auto()  # larger numbers, padded masks
    OPPOSITE = auto()  # PLAIN with the other sign, and the other side of each condition
    ZEROS = auto()
    NAN = auto()  # PLAIN with one NaN in each float input
    ONES = auto()  # floats near 1 and integers of 1, for models that refuse the rest
    LOW = auto()  # floats between 0 and 1 and integers of 0, likewise


_GAINS = {Style.QUIET: 0.2, Style.WIDE: 4}


class Filler:
    def __init__(self, inputs: Sequence[Value]) -> None:
        self.inputs = inputs
        self.hints = {value: hints_for(value) for value in inputs}
        self.columns = Columns(inputs)

    def feeds(self, shapes: Shapes, style: Style, seed: int = 0) -> Values:
        """Equal arguments give equal numbers."""
        feeds = {}
        for value in self.inputs:
            rng = np.random.default_rng([seed, zlib.crc32(value.name.encode())])
            if match := OFFSETS.fullmatch(value.name):
                feeds[value.name] = _offsets(match[1], int(match[2]), shapes, style)
            elif value.container is not None:
                feeds[value.name] = _container(value.container, rng)
            else:
                array = self._tensor(value, shapes, style, rng)
                is_fixed = style in (Style.ZEROS, Style.NAN)
                feeds[value.name] = array if is_fixed else self.columns.fill(value, array, rng)
        return feeds

    def switches(self, feeds: Values) -> list[Values]:
        """Changes to one small input each, which may flip a condition."""
        changes: list[Values] = []
        for value, hints in self.hints.items():
            array = feeds[value.name]
            if not isinstance(array, np.ndarray) or array.size != 1:
                continue
            if array.dtype.kind == "b":
                changes.append({value.name: np.asarray(~array)})
            elif array.dtype.kind in "iuf":
                near = [number + step for step in (0, 1, -1) for number in hints.thresholds]
                tried = [
                    np.full(array.shape, n).astype(array.dtype) for n in near if abs(n) < 2**31
                ]
                changes += [{value.name: other} for other in tried if other != array]
        return changes

    def _tensor(
        self, value: Value, shapes: Shapes, style: Style, rng: np.random.Generator
    ) -> Array:
        shape, hints = shapes[value.name], self.hints[value]
        if value.dtype == dtypes.STRING:
            return np.asarray(_WORDS[rng.integers(0, len(_WORDS), shape)], object)
        dtype = _numpy_type(value.dtype)
        if style is Style.ZEROS:
            return np.zeros(shape, dtype)
        if "mask" in value.name.lower() and dtype.kind != "b" and len(shape) > 1:
            return _mask(shape, style).astype(dtype)
        if dtype.kind == "b":
            return _truths(shape, style, rng)
        if dtype.kind in "fc":
            return np.asarray(_floats(shape, style, rng), dtype)
        if hints.rows is None and len(shape) < 2 and (hints.is_length or "len" in value.name):
            return _lengths(shape, shapes, style).astype(dtype)
        return np.asarray(_integers(shape, dtype, hints, style, rng)).astype(dtype)


def other_default(default: Array) -> Array:
    """What a caller might pass instead. All weights may be defaults, so they change but little."""
    if default.dtype.kind != "f":
        return np.asarray(~default if default.dtype.kind == "b" else default + 1, default.dtype)
    return np.asarray(default * 1.03125 + (0 if default.any() else 0.125), default.dtype)


def _numpy_type(dtype: int) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtypes.is_exotic(dtype) or not dtype else dtypes.to_numpy(dtype)


def _floats(shape: tuple[int, ...], style: Style, rng: np.random.Generator) -> Array:
    if style in (Style.ONES, Style.LOW):
        return rng.uniform(*((0.75, 1.25) if style is Style.ONES else (0.1, 0.9)), shape)
    if math.prod(shape) > _KNOB:
        numbers = rng.standard_normal(shape, np.float32)
        if style is Style.WIDE:
            numbers.flat[:2] = 3, -3  # so that a small input, too, passes a clip's bounds
        numbers *= _GAINS.get(style, 1)
    elif style is Style.WIDE:
        numbers = np.asarray(rng.uniform(1, 8, shape))
        numbers.flat[1::2] *= -1
    else:
        numbers = np.asarray(rng.uniform(0.75, 1.25, shape))
    if style is Style.NAN and numbers.size:
        numbers.flat[numbers.size // 2] = np.nan
    return -numbers if style is Style.OPPOSITE else numbers


def _integers(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    hints: Hints,
    style: Style,
    rng: np.random.Generator,
) -> Array:
    if style in (Style.ONES, Style.LOW):
        return np.full(shape, int(style is Style.ONES and hints.rows != 1))
    if hints.rows is not None:
        ids = np.asarray(rng.integers(0, min(hints.rows, np.iinfo(dtype).max), shape))
        if style is Style.WIDE:  # a padding id is among the constants that ids are compared with
            special = [number for number in hints.thresholds if 0 <= number < hints.rows]
            ids.flat[: len(special[: ids.size // 2])] = special[: ids.size // 2] or 0
        return ids
    if math.prod(shape) == 1 and hints.thresholds and abs(hints.thresholds[0]) < 2**31:
        return np.full(shape, hints.thresholds[0] + (style is Style.WIDE))
    if dtype.itemsize == 1:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    numbers = rng.integers(
        1 if math.prod(shape) <= _KNOB else 0, 4 + 6 * (style is Style.WIDE), shape
    )
    return -numbers if style is Style.OPPOSITE and dtype.kind == "i" else numbers


def _truths(shape: tuple[int, ...], style: Style, rng: np.random.Generator) -> Array:
    truths = np.asarray(rng.random(shape) < 0.6)
    truths.flat[:1] = True
    if style in (Style.ONES, Style.LOW):
        return np.full(shape, style is Style.ONES)
    flipped = style is Style.OPPOSITE or (style is Style.WIDE and truths.size == 1)
    return np.asarray(truths ^ flipped)


def _mask(shape: tuple[int, ...], style: Style) -> Array:
    mask = np.ones(shape)
    if style in (Style.QUIET, Style.WIDE, Style.OPPOSITE):
        mask[-1:, ..., shape[-1] - shape[-1] // 3 :] = 0
    return mask


def _lengths(shape: tuple[int, ...], shapes: Shapes, style: Style) -> Array:
    longest = next((other[1] for other in shapes.values() if len(other) > 1), 3)
    lengths = np.full(shape, 1 if style in (Style.ONES, Style.LOW) else longest)
    lengths.flat[1:] -= lengths.flat[1:] // 3
    return lengths


def _offsets(owner: str, level: int, shapes: Shapes, style: Style) -> Array:
    """Ragged inputs of equal sizes get equal offsets, as words and their labels need."""
    deeper = shapes.get(f"{owner}.lod{level + 1}")
    total = deeper[0] - 1 if deeper else (shapes.get(owner) or (0,))[0]
    count = shapes[f"{owner}.lod{level}"][0] - 1
    shares = np.resize([1, 3, 2], count)
    least = int(total >= count)
    ends = np.cumsum(shares) * (total - least * count) // max(shares.sum(), 1)
    offsets = np.concatenate([[0], ends + least * np.arange(1, count + 1)]).astype(np.int64)
    if style is Style.OPPOSITE and count > 1:
        offsets[1] = 0  # an empty sequence
    return offsets


def _container(kind: TypeProto, rng: np.random.Generator) -> Any:
    if kind.HasField("optional_type"):
        return _container(kind.optional_type.elem_type, rng)
    if kind.HasField("sequence_type"):
        return [_container(kind.sequence_type.elem_type, rng) for _ in range(3)]
    if kind.HasField("map_type"):
        keys = _WORDS[:3] if kind.map_type.key_type == dtypes.STRING else range(3)
        return {key: float(rng.standard_normal()) for key in keys}
    declared = kind.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else 2 for dim in declared.shape.dim]
    numbers = rng.uniform(0, 3, shape if declared.HasField("shape") else [2])
    if declared.elem_type == dtypes.STRING:
        return np.asarray(_WORDS[numbers.astype(int)], object)
    return np.asarray(numbers, _numpy_type(declared.elem_type))
