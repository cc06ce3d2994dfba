"""Quantized programs. Paddle holds levels as floats, and its scale is the value of the top level.

Stored levels become int8 and computed ones uint8, which is what onnxruntime's integer kernels take.
Where a scale is computed, or there are more than 8 bits, the levels stay floats.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, rank
from graphopt.paddle.integer_layers import (
    MIDDLE,
    folded,
    quantized_layer,
    sole_maker,
    stored,
    stored_levels,
)

_OUTWARD = 1 - 2**-22  # a step this much smaller takes a tie away from zero
_FLOAT8_TOPS = (448, 57344)


@dataclass(frozen=True)
class _Grid:
    scale: Value
    top: int
    axis: int | None  # along which the scale differs

    def along(self, b: Emitter, x: Value) -> Value:
        if self.axis is None:
            return b.scalar(self.scale)
        return b.aligned(b.flat(self.scale), self.axis, rank(x))

    def fixed(self, x: Value) -> Array | None:
        """The scale, shaped to meet `x`, if integer operators can take the levels."""
        scale = stored(self.scale)
        if scale is None or scale.dtype != np.float32 or self.top >= MIDDLE:
            return None
        return scale.reshape(() if self.axis is None else (-1, *[1] * (rank(x) - self.axis - 1)))

    def steps(self, scale: Array) -> Array:
        return np.asarray(scale if self.axis is None else scale.ravel(), np.float64) / self.top


def _grid(op: Call, scale: Value, axis: int = -1) -> _Grid:
    op.ignore("qmin")
    top = op.integer("qmax", 2 ** (op.integer("bit_length", 8) - 1) - 1)
    if top in _FLOAT8_TOPS or top < 1:
        raise op.unsupported("qmax")
    return _Grid(scale, top, axis if axis >= 0 else None)


def _levels(op: Call, b: Emitter, x: Value, grid: _Grid, outward: bool) -> Value:
    """`outward` rounds a tie away from zero, and has no level below -top."""
    low, scale, numbers = -grid.top - (not outward), grid.fixed(x), stored(x)
    if scale is None or x.dtype != dtypes.FLOAT:
        divisor = grid.along(b, x)
        divisor = b.Where(b.Greater(divisor, 1e-30), divisor, b.Add(divisor, 1e-6))
        exact = b.Clip(b.Mul(x, b.Mul(b.Reciprocal(divisor), grid.top)), min=low, max=grid.top)
        return b.round_outward(exact) if outward else b.Round(exact)
    scale = np.where(scale > 1e-30, scale, scale + np.float32(1e-6))
    if numbers is not None:
        ratios = np.float64(numbers * (grid.top * (1 / scale))).clip(low, grid.top)
        whole = np.trunc(ratios + np.copysign(0.5, ratios)) if outward else np.rint(ratios)
        return b.constant(whole, dtypes.FLOAT)
    steps = grid.steps(scale) * (_OUTWARD if outward else 1)
    zero, top = MIDDLE, grid.top
    # A MaxPool or a Relu would keep the runtime from joining the layer before with this.
    pool = sole_maker(op.state, x, "MaxPool") if grid.axis is None else None
    x = x if pool is None else pool.inputs[0]
    if (bounded := _before_relu(x)) is not None and grid.axis is None:
        x, zero, low, top = bounded[0], 0, 0, round(min(top, bounded[1] / float(steps)))
    zeros = np.full(steps.shape, zero, np.uint8)
    codes = b.QuantizeLinear(x, np.float32(steps), zeros, axis=grid.axis)
    codes = codes if pool is None else b.MaxPool(codes, **pool.attrs)
    if (low + zero, top + zero) != (0, 255):
        codes = b.Clip(codes, min=low + zero, max=top + zero)
    return b.DequantizeLinear(codes, np.float32(1), np.uint8(zero))


def _before_relu(x: Value) -> tuple[Value, float] | None:
    """The input of the Relu or Relu6 that made `x`, and its upper bound."""
    if relu := x.behind("Identity").made_by("Relu"):
        return relu.inputs[0], np.inf
    if clip := x.behind("Identity").made_by("Clip"):
        low, high = (bound.scalar for bound in clip.inputs[1:])
        if low == 0 and high is not None and high > 0:
            return clip.inputs[0], high
    return None


def _codes(b: Emitter, levels: Value) -> tuple[Value, Array] | None:
    """The integers behind the levels, and the one that stands for 0."""
    if (maker := levels.behind("Identity").made_by("DequantizeLinear")) and maker.inputs[
        1
    ].scalar == 1:
        zero = stored(maker.inputs[2])
        return None if zero is None else (maker.inputs[0], zero)
    codes = levels.behind("Identity") if levels.dtype == dtypes.INT8 else stored_levels(b, levels)
    return None if codes is None else (codes, np.zeros((), np.int8))


def _values(b: Emitter, levels: Value, grid: _Grid) -> Value:
    scale = grid.fixed(levels)
    if scale is None or (found := _codes(b, levels)) is None:
        return b.Div(b.Mul(b.cast(levels, grid.scale.dtype), grid.along(b, levels)), grid.top)
    steps = np.asarray(grid.steps(scale), np.float32)
    return b.DequantizeLinear(found[0], steps, np.full(steps.shape, found[1]), axis=grid.axis)


def _require_fixed_scale(op: Call, by_default: bool) -> None:
    op.ignore("InAccum", "InState", "Iter", "moving_rate", "window_size")
    if not op.flag("is_test", by_default):
        raise op.unsupported("is_test")


@converts("quantize_linear", "dequantize_linear", out="Y", lod="X")
def linear(op: Call, b: Emitter) -> Result:
    """Paddle's kernels take no notice of the zero point."""
    op.ignore("ZeroPoint", "InAccum", "InState", "moving_rate")
    x, outward = op.input(), op.flag("round_type")
    grid = _grid(op, op.input("Scale"), op.integer("quant_axis", 0))
    if op.flag("only_observer"):
        return x
    if op.type == "dequantize_linear":
        return _values(b, x, grid)
    _require_fixed_scale(op, True)
    return _levels(op, b, x, grid, outward)


def _faked(op: Call, b: Emitter, grid: _Grid) -> Value:
    levels = _levels(op, b, op.input(), grid, op.flag("round_type", True))
    return _values(b, levels, grid) if "dequantize" in op.type else levels


@converts(
    "fake_quantize_moving_average_abs_max",
    "fake_quantize_range_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
    lod="X",
)
def with_learned_scale(op: Call, b: Emitter) -> Result:
    _require_fixed_scale(op, False)
    return _faked(op, b, _grid(op, op.input("InScale")))


@converts(
    "fake_quantize_abs_max",
    "fake_quantize_dequantize_abs_max",
    "fake_channel_wise_quantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
    lod="X",
)
def with_largest_as_scale(op: Call, b: Emitter) -> Result:
    x, axis = op.input(), op.integer("quant_axis", 0) if "channel" in op.type else -1
    others, numbers = tuple(each for each in range(rank(x)) if each != axis), stored(x)
    if numbers is None:
        scale = b.flat(b.ReduceMax(b.Abs(x), axes=others) if others else b.Abs(x))
    else:
        scale = b.constant(np.abs(numbers).max(others).ravel())
    return {"Out": _faked(op, b, _grid(op, scale, axis)), "OutScale": scale}


@converts("fake_dequantize_max_abs", lod="X")
def rescale(op: Call, b: Emitter) -> Result:
    return _rescaled(op, b, op.inputs("Scale"), op.number("max_range"), 0)


@converts("fake_channel_wise_dequantize_max_abs", lod="X")
def rescale_channels(op: Call, b: Emitter) -> Result:
    """One scale is a weight's. Two are those of the weight and the input that made a product."""
    x, (by_channel, *others) = op.input(), op.inputs("Scales")
    axis, kept = op.integer("quant_axis", 0), op.integer("x_num_col_dims", 1)
    tops = [2 ** (bits - 1) - 1 for bits in op.integers("quant_bits", [8])]
    if not others:
        return _values(b, x, _Grid(by_channel, tops[0], axis))
    spread = rank(x) - 2 if kept == 1 else 0
    return _rescaled(op, b, [by_channel, *others], tops[0] * tops[1], spread)


def _rescaled(op: Call, b: Emitter, scales: list[Value], top: float, spread: int) -> Value:
    """The early format scales the product of levels. `spread` axes follow its channels."""
    x, numbers = op.input(), [each for each in map(stored, scales) if each is not None]
    layer = quantized_layer(op.state, x)
    if layer is not None and len(numbers) == len(scales):
        factors = reduce(np.multiply, numbers).reshape(-1, *[1] * spread) / top
        if (scaled := folded(b, layer, factors, 0)) is not None:
            return scaled
    return b.Mul(x, b.aligned(b.Div(b.flat(reduce(b.Mul, scales)), top), 0, 1 + spread))


@converts("moving_average_abs_max_scale", lod="X")
def observer(op: Call, _: Emitter) -> Result:
    _require_fixed_scale(op, False)
    return op.input()
