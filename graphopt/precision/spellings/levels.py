"""Takes images into integers and out of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir import forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array
from graphopt.precision.methods.filters import Rounded
from graphopt.precision.methods.grids import TOP, Grid
from graphopt.precision.methods.images import by_channel
from graphopt.precision.methods.ranges import Ranges
from graphopt.precision.regions.roles import CLIP_OPSET

NEAR = 0.05  # of a step: a shift so small is lost in the rounding, and not worth a node


class Levels(NamedTuple):
    value: Value  # uint8
    grid: Grid


Results = Sequence[Levels]  # none if the node must stay in float


class Spelling:
    """Knows the levels of each image that has been written so far."""

    def __init__(self, build: Builder, ranges: Ranges) -> None:
        self.build, self.ranges = build, ranges
        self.can_clip = build.opset >= CLIP_OPSET and build.may_make(forms.OF_BYTES)
        self.made: dict[Value, Levels] = {}
        self.entered: dict[Value, Levels] = {}
        # By weight and groups: its levels, and their numbers for an input whose step is 1.
        self.shared: dict[tuple[Value, int], tuple[Value, Rounded]] = {}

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
        if (np.abs(grid.bias) > NEAR * grid.scales).any():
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

    def weight(self, levels: Value, scales: Array) -> Value:
        """onnxruntime makes a QLinearConv only if the zero points are given."""
        factors = self.build.constant(np.float32(scales), name=f"{levels.name}.scale")
        return self.build.DequantizeLinear(levels, factors, np.zeros(len(scales), np.int8), axis=0)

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
