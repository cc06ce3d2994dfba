"""Writes a region in integers.

A convolution is a QLinearConv. Arithmetic stands between DequantizeLinear and QuantizeLinear, which
is standard, and is how runtimes are told to use their integer kernels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array
from graphopt.precision.convolutions.grids import TOP, Grid
from graphopt.precision.convolutions.ranges import Ranges
from graphopt.precision.convolutions.roles import (
    Role,
    bounds_of,
    channels_of,
    images_of,
    line_of,
    slope_of,
)
from graphopt.precision.convolutions.upsampling import as_blocks, repeated
from graphopt.precision.convolutions.weights import Filters, corrected_bias, for_integers

_CLIP_OPSET = 12
_GATE_WEIGHT = 64
_NEAR = 0.05  # of a step


class Levels(NamedTuple):
    value: Value  # uint8
    grid: Grid


class Spelling:
    """Give it the region's nodes in order. One that it can't spell stays in float."""

    def __init__(self, build: Builder, ranges: Ranges) -> None:
        self.build, self.ranges = build, ranges
        self.made: dict[Value, Levels] = {}
        self.entered: dict[Value, Levels] = {}

    def add(self, node: Node, role: Role) -> None:
        self.build.position = node.position
        results = _SPELLINGS[role](self, node, *map(self.levels, images_of(node, role)))
        self.made |= zip(node.outputs, results, strict=False)

    def levels(self, image: Value) -> Levels:
        if image not in self.made and image not in self.entered:
            self.entered[image] = self._entering(image)
        return self.made.get(image) or self.entered[image]

    def floats(self, x: Levels, is_apart: bool = False) -> Value:
        """`is_apart` keeps the DequantizeLinear from touching what reads the result."""
        build, grid = self.build, x.grid
        step, zero = grid.parameters
        numbers = build.DequantizeLinear(x.value, step * np.float32(1 + is_apart), zero)
        factors = grid.spread / (1 + is_apart)
        if (factors != 1).any():
            numbers = build.Mul(numbers, by_channel(factors, numbers))
        if (np.abs(grid.bias) > _NEAR * grid.scales).any():
            numbers = build.Add(numbers, by_channel(grid.bias, numbers))
        return numbers

    def rounded(
        self, numbers: Value, image: Value, spread: Array, offset: Array | float = 0
    ) -> Levels:
        """`numbers` are those of the image, less the offset, divided by the spread."""
        return self.on(numbers, self.ranges.grid(image, spread)._replace(offset=offset))

    def on(self, numbers: Value, grid: Grid) -> Levels:
        return Levels(self.build.QuantizeLinear(numbers, *grid.parameters), grid)

    def operand(self, x: Levels) -> Value:
        return self.build.DequantizeLinear(x.value, *x.grid.parameters)

    def clipped(self, x: Value, low: float, high: float) -> Value:
        if low < 0.5 and high > TOP - 0.5:
            return x
        return self.build.Clip(x, min=round(max(low, 0)), max=round(min(high, TOP)))

    def _entering(self, image: Value) -> Levels:
        grid, numbers = self.ranges.grid(image), image
        # onnxruntime would move the QuantizeLinear before a MaxPool, which is then much slower.
        factor = 1 + bool(image.made_by("MaxPool"))
        if not grid.is_even or factor > 1:
            numbers = self.build.Mul(image, by_channel(factor / grid.spread, image))
        return Levels(self.on(numbers, grid._replace(step=grid.step * factor)).value, grid)


def by_channel(numbers: Array, image: Value, dtype: type = np.float32) -> Array:
    shape = (1, -1, *[1] * ((image.rank or 0) - 2))
    return np.asarray(numbers.reshape(shape) if np.ptp(numbers) else numbers[0], dtype)


Results = Sequence[Levels]


def _convolution(spell: Spelling, node: Node, x: Levels) -> Results:
    build, source, name = spell.build, node.inputs[0], node.inputs[1].name
    if not x.grid.has_zero:
        x = spell.rounded(spell.floats(x, is_apart=True), source, np.ones(channels_of(source)))
    filters, grid = Filters.of(node), spell.ranges.grid(node.output)
    shape, spread, attrs = node.inputs[1].shape or (), grid.spread, node.attrs
    if node.op == "ConvTranspose":
        filters, spread = filters.by_tap(), np.tile(spread, filters.weight.shape[3])
        shape, attrs = filters.weight.shape[1:] + (1,), {}
    rounded = for_integers(filters, x.grid.scales, build.target.is_chosen)
    widened = rounded.widened() / filters.by_input(x.grid.scales)
    step, zero = x.grid.parameters
    bias = corrected_bias(filters, widened, spell.ranges.seen(source))
    bias = bias + filters.sums(widened, x.grid.bias)
    scales = rounded.scales.ravel().astype(np.float64)
    weight = rounded.levels.reshape(shape)  # type: ignore[arg-type]
    operands = [
        *(x.value, step, zero),
        build.constant(weight, name=name),
        build.constant(np.float32(scales / spread / step), name=f"{name}.scale"),
        *(np.int8(0), *grid.parameters),
        build.constant(np.rint(bias / scales).astype(np.int32), name=f"{name}.bias"),
    ]
    made = build.node("QLinearConv", operands, attrs)
    build.ancestors[made] = node
    return [Levels(made.output if node.op == "Conv" else as_blocks(build, made.output, node), grid)]


def _line(spell: Spelling, node: Node, x: Levels) -> Results:
    """It only changes what the levels stand for, unless that would give each channel its own 0."""
    scale, shift = line_of(node) or (1, 0)
    step, build = x.grid.step * scale, spell.build
    scaled = x.grid._replace(step=step, offset=x.grid.offset * scale)
    if not shift or scaled.is_even:
        return [Levels(x.value, scaled._replace(zero=scaled.zero - shift / step))]
    steps = np.minimum(np.rint(abs(shift) / scaled.scales), TOP) * np.sign(shift)
    zero = TOP * (shift < 0)
    addend = build.DequantizeLinear(
        by_channel(steps + zero, x.value, np.uint8), np.float32(step), np.uint8(zero)
    )
    grid = spell.ranges.grid(node.output, scaled.spread)
    grid = grid._replace(
        step=max(step, grid.step), offset=scaled.bias + shift - steps * scaled.scales
    )
    return [spell.on(build.Add(spell.operand(Levels(x.value, scaled)), addend), grid)]


def _clamp(spell: Spelling, node: Node, x: Levels) -> Results:
    """Mostly the grid already ends where the bounds are."""
    low, high = (bound / x.grid.scales + x.grid.zero for bound in bounds_of(node))
    if low.max() < 0.5 and high.min() > TOP - 0.5:
        return [x]
    low, high = np.maximum(low, 0), np.minimum(high, TOP)
    if np.ptp(low) or np.ptp(high) or spell.build.opset < _CLIP_OPSET or not x.grid.has_zero:
        return []
    return [Levels(spell.clipped(x.value, low[0], high[0]), x.grid)]


def _hard_gate(spell: Spelling, node: Node, x: Levels) -> Results:
    """It is the same levels, cut off at both ends, on another grid."""
    start, end = slope_of(node)
    low, high = (number / x.grid.step + x.grid.zero for number in (start, end))
    if not x.grid.is_even or not -_NEAR < low < TOP or abs(low - round(low)) > _NEAR:
        return [_gate_by_channel(spell, x, start, end)]
    grid = Grid(x.grid.step / (end - start), round(low), x.grid.spread)
    return [Levels(spell.clipped(x.value, low, high), grid)]


def _gate_by_channel(spell: Spelling, x: Levels, start: float, end: float) -> Levels:
    """A convolution of one tap scales and shifts each channel, and its result saturates."""
    channels, scales = len(x.grid.spread), x.grid.scales / _GATE_WEIGHT
    weight = np.full((channels, *[1] * ((x.value.rank or 0) - 1)), _GATE_WEIGHT, np.int8)
    grid, (step, zero) = Grid(1 / TOP, 0, np.ones(channels)), x.grid.parameters
    bias = np.clip(np.rint((x.grid.bias - start) / scales), -(2**30), 2**30).astype(np.int32)
    weighing = weight, np.float32(scales / step / (end - start)), np.int8(0)
    gate = spell.build.QLinearConv(
        x.value, step, zero, *weighing, *grid.parameters, bias, group=channels
    )
    return Levels(gate, grid)


def _hard_swish(spell: Spelling, node: Node, x: Levels) -> Results:
    (gate,) = _hard_gate(spell, node, x)
    numbers = spell.build.Mul(spell.operand(x), spell.operand(gate))
    return [spell.rounded(numbers, node.output, x.grid.spread)] if x.grid.has_zero else []


def _curve(spell: Spelling, node: Node, x: Levels) -> Results:
    if not x.grid.has_zero or (node.op == "Sigmoid" and not x.grid.is_even):
        return []
    numbers = spell.build.like(node, [spell.operand(x)]).output
    offset = x.grid.bias if node.op == "GlobalAveragePool" else 0
    return [spell.rounded(numbers, node.output, x.grid.spread, offset)]


def _sum(spell: Spelling, node: Node, a: Levels, b: Levels) -> Results:
    if not (a.grid.has_zero and b.grid.has_zero and np.array_equal(a.grid.spread, b.grid.spread)):
        return []
    numbers = spell.build.Add(spell.operand(a), spell.operand(b))
    return [spell.rounded(numbers, node.output, a.grid.spread, a.grid.bias + b.grid.bias)]


def _product(spell: Spelling, node: Node, a: Levels, b: Levels) -> Results:
    if not (a.grid.has_zero and b.grid.has_zero):
        return []
    numbers = spell.build.Mul(spell.operand(a), spell.operand(b))
    first, second = (spell.ranges.seen(image).mean for image in node.inputs)
    offset = a.grid.bias * second + b.grid.bias * first
    return [spell.rounded(numbers, node.output, a.grid.spread * b.grid.spread, offset)]


def _selection(spell: Spelling, node: Node, x: Levels) -> Results:
    sizes = list(map(channels_of, node.outputs))
    grids = [x.grid]
    if sizes != [len(x.grid.spread)]:
        if not x.grid.is_even:
            return []
        grids = [x.grid._replace(spread=np.ones(size), offset=0) for size in sizes]
    made = spell.build.like(node, [x.value, *node.inputs[1:]]).outputs
    return list(map(Levels, made, grids))


def _repetition(spell: Spelling, node: Node, x: Levels) -> Results:
    return [Levels(repeated(spell.build, x.value, node), x.grid)]


def _concat(spell: Spelling, node: Node, *parts: Levels) -> Results:
    zero, joined = spell.ranges.zero_of(node), []
    if not all(part.grid.has_zero for part in parts):
        return []
    for part in parts:
        if part.grid.parameters[1] != zero:
            part = _with_zero(spell, part, zero)
        joined.append(part)
    scales = np.concatenate([part.grid.scales for part in joined])
    grid = Grid(
        float(scales.max()),
        zero,
        scales / scales.max(),
        np.concatenate([part.grid.bias for part in parts]),
    )
    return [Levels(spell.build.Concat(*(part.value for part in joined), axis=1), grid)]


def _with_zero(spell: Spelling, x: Levels, zero: int) -> Levels:
    """Adding nothing is the quickest way to another grid."""
    below = x.grid.zero / zero if zero else 0
    step = x.grid.step * max(below, (TOP - x.grid.zero) / (TOP - zero))
    nothing = spell.build.DequantizeLinear(np.uint8(0), np.float32(step), np.uint8(0))
    return spell.on(spell.build.Add(spell.operand(x), nothing), Grid(step, zero, x.grid.spread))


_SPELLINGS: dict[Role, Callable[..., Results]] = {
    Role.CONVOLUTION: _convolution,
    Role.LINE: _line,
    Role.CLAMP: _clamp,
    Role.HARD_GATE: _hard_gate,
    Role.HARD_SWISH: _hard_swish,
    Role.CURVE: _curve,
    Role.SUM: _sum,
    Role.PRODUCT: _product,
    Role.MEAN: _curve,
    Role.SELECTION: _selection,
    Role.REPETITION: _repetition,
    Role.CONCAT: _concat,
}
