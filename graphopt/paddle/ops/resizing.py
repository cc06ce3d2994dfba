"""Resizing images."""

from typing import NamedTuple

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, converts
from graphopt.paddle.emitter import Emitter, known, rank
from graphopt.paddle.ops.convolution import channels_first

_METHODS = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_EXACT_SCALES = {2.0**power for power in range(-8, 9)}
_OVERSHOOT = 0.09375  # of the cubic, half a pixel before the first one
_ROUNDING = 2**-24  # the most that float32 changes a number by


class _Resizing(NamedTuple):
    sizes: Value
    scales: Value | None = None  # if they, not the sizes, set the step
    given: tuple[float, ...] = ()  # the scales, if they are fixed


def _resizing(op: Call, b: Emitter, x: Value) -> _Resizing:
    count, names = rank(x) - 2, ["out_d", "out_h", "out_w"][5 - rank(x) :]
    op.ignore("out_d", "out_h", "out_w", "scale", "Scale", "OutSize", "SizeTensor")
    if op.has("size", "SizeTensor", "OutSize"):
        return _Resizing(op.vector("size", "SizeTensor", "OutSize"))
    given: tuple[float, ...] = ()
    if op.is_fixed("scale", "Scale"):
        given = tuple(op.numbers("scale", [], "Scale"))
        if not given or min(given) <= 0:
            return _Resizing(b.ints([op.integer(name) for name in names]))
        given *= count if len(given) == 1 else 1
        # Paddle multiplies in the type that it stores the scales in, and that can change a size.
        is_single = np.array_equal(np.array(given, np.float32), given)
        scales = b.constant(given, dtypes.FLOAT if is_single else dtypes.DOUBLE)
    else:
        scales = b.Expand(op.input("Scale"), b.ints([count]))
    old = b.Shape(x, start=2)
    sizes = b.Cast(b.Mul(b.Cast(old, to=scales.dtype), scales), to=dtypes.INT64)
    if given and all(float(scale).is_integer() for scale in given):
        return _Resizing(sizes, scales, given)
    if not op.type.endswith("v2"):
        return _Resizing(sizes, None, given)
    if all(1 <= scale < 2 for scale in given):
        # If no size changes, Paddle copies.
        scales = b.Where(b.Equal(b.ReduceMax(b.Abs(b.Sub(sizes, old))), 0), 1, scales)
    return _Resizing(sizes, scales, given)


@converts(*(f"{name}_interp{version}" for name in _METHODS for version in ("", "_v2")), lod="X")
@channels_first("X", "data_layout")
def interpolate(op: Call, b: Emitter, x: Value) -> Value:
    op.ignore("interp_method")
    mode, corners = _METHODS[op.type.split("_")[0]], op.flag("align_corners", True)
    centered = op.choice("align_mode", (0, 1), 1) == 0 or mode == "cubic"
    sizes, scales, given = _resizing(op, b, x)
    attrs = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest":
        exact = scales is not None and given and set(given) <= _EXACT_SCALES
        if corners or not exact or op.state.trains:
            return _nearest(b, x, sizes, scales, corners)
        attrs["nearest_mode"] = "floor"
    elif corners:
        attrs["coordinate_transformation_mode"] = "align_corners"
    elif centered:
        # A single pixel comes from the start, except in the lines and volumes of Paddle 3.
        middle = op.version >= (3, 0) and rank(x) != 4
        attrs["coordinate_transformation_mode"] = "half_pixel" if middle else "pytorch_half_pixel"
        if mode == "cubic" and min(given or known(sizes) or [1]) < 2:
            x = _overshot(b, x, sizes)
    # With scales, onnxruntime would take the step between corners from an unrounded size.
    if scales is None or corners:
        return b.Resize(x, None, None, b.vector(*b.sizes(x, 0, 2), sizes), **attrs)
    if scales.dtype == dtypes.DOUBLE:
        scales = _single_scales(b, x, sizes, scales)
    factors = known(scales)
    leading = b.constant([1, 1, *(factors or ())], dtypes.FLOAT)
    return b.Resize(x, None, leading if factors else b.Concat(leading, scales, axis=0), **attrs)


def _single_scales(b: Emitter, x: Value, sizes: Value, scales: Value) -> Value:
    """The nearest float32 scales from which Resize gets these sizes."""
    old, new = (b.Cast(each, to=dtypes.DOUBLE) for each in (b.Shape(x, start=2), sizes))
    least = b.Mul(b.Div(new, old), 1 + _ROUNDING)
    most = b.Mul(b.Div(b.Add(new, 1), old), 1 - 2 * _ROUNDING)
    return b.Cast(b.Min(b.Max(scales, least), most), to=dtypes.FLOAT)


def _overshot(b: Emitter, x: Value, sizes: Value) -> Value:
    """For a size of 1 Resize takes the first pixel, and Paddle the cubic half a pixel before it."""
    for index, size in enumerate(known(sizes) or [1] * (rank(x) - 2)):
        if size == 1:
            axis, single = 2 + index, b.Equal(b.pick(sizes, index), 1)
            first, second = b.cut(x, 0, 1, axis), b.cut(b.cut(x, 0, 2, axis), -1, axis=axis)
            moved = b.Add(first, b.Mul(b.Sub(first, second), _OVERSHOOT))
            joined = b.Concat(b.Where(single, moved, first), b.cut(x, 1, axis=axis), axis=axis)
            x = b.assume(joined, x.dtype, x.shape)
    return x


def _nearest(b: Emitter, x: Value, sizes: Value, scales: Value | None, corners: bool) -> Value:
    """Resize divides where Paddle multiplies, and so rounds to another pixel now and then."""
    old, new = (b.Cast(each, to=dtypes.FLOAT) for each in (b.Shape(x, start=2), sizes))
    if corners:
        steps = b.Div(b.Sub(old, 1), b.Max(b.Sub(new, 1), 1))
    else:
        steps = b.Div(old, new) if scales is None else b.cast(b.Reciprocal(scales), dtypes.FLOAT)
    for index in reversed(range(rank(x) - 2)):
        places = b.Mul(
            b.Cast(b.count_to(b.pick(sizes, index)), to=dtypes.FLOAT), b.pick(steps, index)
        )
        places = b.Cast(b.Add(places, 0.5) if corners else places, to=dtypes.INT64)
        x = b.Gather(x, places, axis=2 + index)
    return x
