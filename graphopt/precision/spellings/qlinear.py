"""What runs as a QLinearConv, be it written so or as a Conv between pairs."""

from typing import Any, NamedTuple

import numpy as np

from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array
from graphopt.precision.kernels import has_qlinear_conv
from graphopt.precision.methods.filters import (
    LARGEST_BIAS,
    Filters,
    Rounded,
    corrected_bias,
    for_integers,
)
from graphopt.precision.methods.grids import TOP, Grid
from graphopt.precision.regions.roles import channels_of, shares_weight
from graphopt.precision.spellings.levels import Levels, Results, Spelling
from graphopt.precision.spellings.upsampling import as_blocks

_GATE_WEIGHT = 64  # the largest that never saturates, which leaves the bias the finest steps


class Weights(NamedTuple):
    levels: Value  # int8
    scales: Array  # for each output channel, what a sum of 1 stands for
    bias: Array


def rounded_weights(spell: Spelling, node: Node, grid: Grid) -> Weights:
    """For an input on this grid. Those of a ConvTranspose become a pointwise Conv's."""
    filters = Filters.of(node) if node.op == "Conv" else Filters.of(node).by_tap()
    levels, rounded = _levels(spell, node, filters, grid)
    widened = rounded.widened() / filters.by_input(grid.scales)
    bias = corrected_bias(filters, widened, spell.ranges.seen(node.inputs[0]))
    scales = rounded.scales.ravel().astype(np.float64)
    return Weights(levels, scales, bias + filters.sums(widened, grid.bias))


def _levels(spell: Spelling, node: Node, filters: Filters, grid: Grid) -> tuple[Value, Rounded]:
    """Another layer's levels of the same weight will do, if they leave room for this bias."""
    weight, key = node.inputs[1], sharing_key(node)
    is_plain = grid.is_even and node.op == "Conv"
    if is_plain and key in spell.shared:
        levels, unit = spell.shared[key]
        rounded = unit._replace(scales=unit.scales * np.float32(grid.step))
        if (np.abs(filters.bias) <= LARGEST_BIAS * rounded.scales.ravel()).all():
            return levels, rounded
    rounded = for_integers(filters, grid.scales, spell.build.target.pairs_neighbours)
    shape = (weight.shape or ()) if node.op == "Conv" else (*filters.weight.shape[1:], 1)
    levels = spell.build.constant(rounded.levels.reshape(shape), name=weight.name)
    if is_plain and shares_weight(node):
        spell.shared[key] = levels, rounded._replace(scales=rounded.scales / np.float32(grid.step))
    return levels, rounded


def sharing_key(layer: Node) -> tuple[Value, int]:
    return layer.inputs[1], layer.attrs.get("group", 1)


def convolution(spell: Spelling, node: Node, x: Levels) -> Results:
    source = node.inputs[0]
    if not x.grid.has_zero or (shares_weight(node) and not x.grid.is_even):
        x = spell.rounded(spell.floats(x, is_apart=True), source, np.ones(channels_of(source)))
    grid, (levels, scales, bias) = (
        spell.ranges.grid(node.output),
        rounded_weights(spell, node, x.grid),
    )
    spread = np.resize(grid.spread, len(scales))  # a ConvTranspose has each channel for each tap
    weights = Weights(levels, scales / spread, bias / spread)
    if node.op == "ConvTranspose":
        return [
            Levels(as_blocks(spell.build, _layer(spell, x, weights, grid, {}, node), node), grid)
        ]
    return [Levels(_layer(spell, x, weights, grid, node.attrs, node), grid)]


def gate_by_channel(spell: Spelling, x: Levels, start: float, end: float) -> Levels:
    """A convolution of one tap scales and shifts each channel, and its result saturates."""
    channels, width = len(x.grid.spread), end - start
    taps = np.full((channels, *[1] * ((x.value.rank or 0) - 1)), _GATE_WEIGHT, np.int8)
    scales, bias = x.grid.scales / _GATE_WEIGHT / width, (x.grid.bias - start) / width
    weights, grid = (
        Weights(spell.build.constant(taps), scales, bias),
        Grid(1 / TOP, 0, np.ones(channels)),
    )
    attrs = {"group": channels, "kernel_shape": taps.shape[2:]}
    return Levels(_layer(spell, x, weights, grid, attrs), grid)


def _layer(
    spell: Spelling,
    x: Levels,
    weights: Weights,
    grid: Grid,
    attrs: dict[str, Any],
    ancestor: Node | None = None,
) -> Value:
    build, name, (step, zero) = spell.build, weights.levels.name, x.grid.parameters
    scales = np.asarray(weights.scales / step, np.float32)
    sums = np.clip(np.rint(weights.bias / weights.scales), -LARGEST_BIAS, LARGEST_BIAS).astype(
        np.int32
    )
    bias = build.constant(sums, name=f"{name}.bias")
    if has_qlinear_conv(build.target):
        weighing = weights.levels, build.constant(scales, name=f"{name}.scale"), np.int8(0)
        operands = x.value, step, zero, *weighing, *grid.parameters, bias
        made = build.node("QLinearConv", operands, attrs)
        result = made.output
    else:
        bias = build.DequantizeLinear(bias, scales * step, axis=0)
        made = build.node(
            "Conv", [spell.operand(x), spell.weight(weights.levels, scales), bias], attrs
        )
        result = spell.on(made.output, grid).value
    if ancestor is not None:
        build.ancestors[made] = ancestor
    return result
