"""Resizing, sampling and rearranging images."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, axis_of, fixed_size, known, rank
from graphopt.paddle.ops.convolution import channels_first

_METHODS = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_EXACT_SCALES = {2.0**power for power in range(-8, 9)}


def _resized(op: Call, b: Emitter, x: Value) -> tuple[Value, Value | None]:
    """The new spatial sizes, and the scales if they, not the sizes, set the step."""
    count, names = rank(x) - 2, ["out_d", "out_h", "out_w"][5 - rank(x) :]
    op.ignore("out_d", "out_h", "out_w", "scale", "Scale", "OutSize", "SizeTensor")
    if op.has("size", "SizeTensor", "OutSize"):
        return op.vector("size", "SizeTensor", "OutSize"), None
    if op.is_fixed("scale", "Scale"):
        given = op.numbers("scale", [], "Scale")
        if not given or min(given) <= 0:
            return b.ints([op.integer(name) for name in names]), None
        scales = b.constant(given * count if len(given) == 1 else given, dtypes.FLOAT)
    else:
        scales = b.Expand(op.input("Scale"), b.ints([count]))
    sizes = b.Mul(b.Cast(b.Shape(x, start=2), to=dtypes.FLOAT), scales)
    whole = all(float(scale).is_integer() for scale in known(scales) or [0.5])
    return b.Cast(sizes, to=dtypes.INT64), scales if whole or op.type.endswith("v2") else None


@converts(*(f"{name}_interp{version}" for name in _METHODS for version in ("", "_v2")), lod="X")
@channels_first("X", "data_layout")
def interpolate(op: Call, b: Emitter, x: Value) -> Value:
    op.ignore("interp_method")
    mode, corners = _METHODS[op.type.split("_")[0]], op.flag("align_corners", True)
    centered = op.choice("align_mode", (0, 1), 1) == 0 or mode == "cubic"
    sizes, scales = _resized(op, b, x)
    if mode == "nearest":
        exact = scales is not None and set(known(scales) or [0]) <= _EXACT_SCALES
        if corners or not exact or op.state.trains:
            return _nearest(b, x, sizes, scales, corners)
        attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        placing = "pytorch_half_pixel" if centered else "asymmetric"
        attrs = {"coordinate_transformation_mode": "align_corners" if corners else placing}
    # With scales, onnxruntime would take the step between corners from an unrounded size.
    if scales is None or corners:
        return b.Resize(x, None, None, b.vector(*b.sizes(x, 0, 2), sizes), mode=mode, **attrs)
    factors = known(scales)
    leading = b.constant([1, 1, *(factors or ())], dtypes.FLOAT)
    return b.Resize(
        x, None, leading if factors else b.Concat(leading, scales, axis=0), mode=mode, **attrs
    )


def _nearest(b: Emitter, x: Value, sizes: Value, scales: Value | None, corners: bool) -> Value:
    """Resize divides where Paddle multiplies, and so rounds to another pixel now and then."""
    old, new = (b.Cast(each, to=dtypes.FLOAT) for each in (b.Shape(x, start=2), sizes))
    if corners:
        steps = b.Div(b.Sub(old, 1), b.Max(b.Sub(new, 1), 1))
    else:
        steps = b.Div(old, new) if scales is None else b.Reciprocal(scales)
    for index in reversed(range(rank(x) - 2)):
        places = b.Mul(
            b.Cast(b.count_to(b.pick(sizes, index)), to=dtypes.FLOAT), b.pick(steps, index)
        )
        places = b.Cast(b.Add(places, 0.5) if corners else places, to=dtypes.INT64)
        x = b.Gather(x, places, axis=2 + index)
    return x


@converts("pixel_shuffle")
@channels_first("X")
def pixel_shuffle(op: Call, b: Emitter, x: Value) -> Value:
    return b.DepthToSpace(x, blocksize=op.integer("upscale_factor", 1), mode="CRD")


@converts("pixel_unshuffle")
@channels_first("X")
def pixel_unshuffle(op: Call, b: Emitter, x: Value) -> Value:
    block = op.integer("downscale_factor", 1)
    return _shuffled(b, b.SpaceToDepth(x, blocksize=block), block**2)


@converts("shuffle_channel", "channel_shuffle")
@channels_first("X")
def shuffle_channels(op: Call, b: Emitter, x: Value) -> Value:
    return _shuffled(b, x, op.integer("group" if op.type == "shuffle_channel" else "groups"))


def _shuffled(b: Emitter, x: Value, groups: int) -> Value:
    grouped = b.reshape(x, b.size(x, 0), groups, fixed_size(x, 1) // groups, *b.sizes(x, 2))
    return b.reshape_like(b.move_axis(grouped, 1, 2), x)


@converts("temporal_shift")
@channels_first("X")
def temporal_shift(op: Call, b: Emitter, x: Value) -> Value:
    """Some channels come from the frame before, as many from the next, and the rest stay."""
    frames, share = op.integer("seg_num"), fixed_size(x, 1) * op.number("shift_ratio", 0.25)
    clips = b.Pad(b.reshape(x, -1, frames, *b.sizes(x, 1)), pads=[1, 1], axes=[1])
    first, second = (int(np.float32(count * share)) for count in (1, 2))
    moves = ((0, 0, first), (2, first, second), (1, second, END))
    parts = (b.cut(b.cut(clips, at, at + frames, 1), start, end, 2) for at, start, end in moves)
    return b.reshape_like(b.Concat(*parts, axis=2), x)


@converts("maxout")
def maxout(op: Call, b: Emitter) -> Result:
    x, groups = op.input(), op.integer("groups")
    axis = axis_of(x, op.integer("axis", 1))
    sizes = *b.sizes(x, 0, axis), fixed_size(x, axis) // groups, groups, *b.sizes(x, axis + 1)
    return b.ReduceMax(b.reshape(x, *sizes), axes=[axis + 1], keepdims=0)
