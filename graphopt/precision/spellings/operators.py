"""Writes each operator of a region in integers.

Arithmetic stands between DequantizeLinear and QuantizeLinear. That is standard, and is how runtimes
are told to use their integer kernels.
"""

from collections.abc import Callable

import numpy as np

from graphopt.ir.graph import Node
from graphopt.precision.methods.grids import TOP, Grid
from graphopt.precision.methods.images import by_channel
from graphopt.precision.regions.roles import Role, bounds_of, channels_of, line_of, slope_of
from graphopt.precision.spellings.levels import NEAR, Levels, Results, Spelling
from graphopt.precision.spellings.qlinear import convolution, gate_by_channel
from graphopt.precision.spellings.upsampling import repeated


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
    if np.ptp(low) or np.ptp(high) or not spell.can_clip or not x.grid.has_zero:
        return []
    return [Levels(spell.clipped(x.value, low[0], high[0]), x.grid)]


def _hard_gate(spell: Spelling, node: Node, x: Levels) -> Results:
    """It is the same levels, cut off at both ends, on another grid."""
    start, end = slope_of(node)
    low, high = (number / x.grid.step + x.grid.zero for number in (start, end))
    starts_on_level = -NEAR < low < TOP and abs(low - round(low)) <= NEAR
    if not (x.grid.is_even and starts_on_level and spell.can_clip):
        return [gate_by_channel(spell, x, start, end)]
    grid = Grid(x.grid.step / (end - start), round(low), x.grid.spread)
    return [Levels(spell.clipped(x.value, low, high), grid)]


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


SPELLINGS: dict[Role, Callable[..., Results]] = {
    Role.CONVOLUTION: convolution,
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
