"""What is written as a QLinearConv."""

import numpy as np

from graphopt.ir.graph import Node
from graphopt.precision.methods.filters import Filters, corrected_bias, for_integers
from graphopt.precision.methods.grids import TOP, Grid
from graphopt.precision.regions.roles import channels_of
from graphopt.precision.spellings.levels import Levels, Results, Spelling
from graphopt.precision.spellings.upsampling import as_blocks

_GATE_WEIGHT = 64  # the largest that never saturates, which leaves the bias the finest steps


def convolution(spell: Spelling, node: Node, x: Levels) -> Results:
    build, source, name = spell.build, node.inputs[0], node.inputs[1].name
    if not x.grid.has_zero:
        x = spell.rounded(spell.floats(x, is_apart=True), source, np.ones(channels_of(source)))
    filters, grid = Filters.of(node), spell.ranges.grid(node.output)
    shape, spread, attrs = node.inputs[1].shape or (), grid.spread, node.attrs
    if node.op == "ConvTranspose":
        filters, spread = filters.by_tap(), np.tile(spread, filters.weight.shape[3])
        shape, attrs = (*filters.weight.shape[1:], 1), {}
    rounded = for_integers(filters, x.grid.scales, build.target.pairs_neighbours)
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


def gate_by_channel(spell: Spelling, x: Levels, start: float, end: float) -> Levels:
    """A convolution of one tap scales and shifts each channel, and its result saturates."""
    channels, scales = len(x.grid.spread), x.grid.scales / _GATE_WEIGHT
    weight = np.full((channels, *[1] * ((x.value.rank or 0) - 1)), _GATE_WEIGHT, np.int8)
    grid, (step, zero) = Grid(1 / TOP, 0, np.ones(channels)), x.grid.parameters
    bias = np.clip(np.rint((x.grid.bias - start) / scales), -(2**30), 2**30).astype(np.int32)
    weighing = weight, np.float32(scales / step / (end - start)), np.int8(0)
    operands = x.value, step, zero, *weighing, *grid.parameters, bias
    gate = spell.build.QLinearConv(*operands, group=channels, kernel_shape=weight.shape[2:])
    return Levels(gate, grid)
