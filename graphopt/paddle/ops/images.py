"""Rearranging images."""

import numpy as np

from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, axis_of, fixed_size
from graphopt.paddle.ops.convolution import channels_first


@converts("pixel_shuffle")
@channels_first("X")
def pixel_shuffle(op: Call, b: Emitter, x: Value) -> Value:
    return b.DepthToSpace(x, blocksize=op.integer("upscale_factor", 1), mode="CRD")


@converts("pixel_unshuffle")
@channels_first("X")
def pixel_unshuffle(op: Call, b: Emitter, x: Value) -> Value:
    block = op.integer("downscale_factor", 1)
    return _shuffled(b, b.SpaceToDepth(x, blocksize=block), block**2)


@converts("space_to_depth")
def reorganize(op: Call, b: Emitter) -> Result:
    """As in Darknet, it moves depth to space, and only the shape says otherwise."""
    x, block = op.input(), op.integer("blocksize")
    sizes = b.Div(b.Mul(b.Shape(x), b.ints([1, block**2, 1, 1])), b.ints([1, 1, block, block]))
    return b.reshape(b.DepthToSpace(x, blocksize=block), sizes)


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
