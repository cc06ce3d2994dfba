"""Reads images at places that are computed."""

from functools import reduce
from itertools import product

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, fixed_size, rank


@converts("deformable_conv", "deformable_conv_v1", out="Output")
def deformable_conv(op: Call, b: Emitter) -> Result:
    op.ignore("im2col_step")
    b.require_opset_19()
    x, weights, offsets = op.input("Input"), op.input("Filter"), op.input("Offset")
    y = b.DeformConv(
        x,
        weights,
        offsets,
        None,
        op.optional("Mask"),
        strides=op.integers("strides", [1, 1]),
        pads=op.integers("paddings", [0, 0]) * 2,
        dilations=op.integers("dilations", [1, 1]),
        group=op.integer("groups", 1),
        offset_group=op.integer("deformable_groups", 1),
    )
    if x.shape and weights.shape and offsets.shape:
        b.assume(y, x.dtype, [x.shape[0], weights.shape[0], *offsets.shape[2:]])
    return y


def _pixels(b: Emitter, grid: Value, extent: Value, padding: str, corners: bool) -> Value:
    """The places in pixels, brought into the image unless it has zeros around it."""
    last = b.Sub(extent, 1)
    span, margin = (last, 0) if corners else (extent, 0.5)
    places = b.Sub(b.Mul(b.Add(grid, 1), b.Mul(span, 0.5)), margin)
    if padding == "reflection":
        period, far = b.Max(b.Mul(span, 2), 1), b.Abs(b.Add(places, margin))
        rest = b.Sub(far, b.Mul(b.Floor(b.Div(far, period)), period))
        places = b.Sub(b.Min(rest, b.Sub(period, rest)), margin)
    return places if padding == "zeros" else b.Min(b.Relu(places), last)


def _read(b: Emitter, x: Value, pixels: list[Value], extent: Value) -> list[Value]:
    """[image, channel, place] for each tensor of whole pixels, with zeros for those outside."""
    count = rank(x) - 2
    framed = b.Pad(x, pads=[1] * 2 * count, axes=range(2, rank(x)))
    strides = b.vector(*(b.product(b.sizes(framed, rank(x) - axis)) for axis in range(count)))
    rows, found = b.Reshape(framed, shape=[0, 0, -1]), []
    for each in pixels:
        inside = b.Cast(b.Relu(b.Add(b.Min(each, extent), 1)), to=dtypes.INT64)
        index = b.ReduceSum(b.Mul(inside, strides), axes=[3], keepdims=0)
        index = b.Expand(index, b.vector(1, b.size(x, 1), 1))
        found.append(b.GatherElements(rows, index, axis=2))
    return found


def _blend(b: Emitter, x: Value, places: Value, extent: Value) -> Value:
    low = b.Floor(places)
    past = b.Sub(places, low)
    steps = list(product((0, 1), repeat=rank(x) - 2))
    values = _read(b, x, [b.Add(low, b.constant(step, x.dtype)) for step in steps], extent)
    shares = [(b.Sub(1, s), s) for s in (b.pick(past, axis, 3) for axis in range(rank(x) - 2))]
    weights = (reduce(b.Mul, map(tuple.__getitem__, shares, step)) for step in steps)
    return reduce(b.Add, map(b.Mul, values, weights))


@converts("grid_sampler", out="Output")
def grid_sample(op: Call, b: Emitter) -> Result:
    x, grid, corners = op.input(), op.input("Grid"), op.flag("align_corners", True)
    padding = op.choice("padding_mode", ("zeros", "border", "reflection"), "zeros")
    mode = op.choice("mode", ("bilinear", "nearest"), "bilinear")
    # ONNX rounds a half to even, and then reflects. Paddle reflects first, and 2 rounds outward.
    to_even = op.version >= (3, 0)
    if rank(x) == 4 and (mode == "bilinear" or (to_even and padding != "reflection")):
        return b.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=int(corners))
    extent = b.Cast(b.vector(*reversed(b.sizes(x, 2))), to=x.dtype)
    places = _pixels(b, b.Reshape(grid, shape=[0, 1, -1, rank(x) - 2]), extent, padding, corners)
    if mode == "bilinear":
        found = _blend(b, x, places, extent)
    else:
        if rank(x) == 5 and not to_even:  # here Paddle 2 looks for the border before it rounds
            is_outside = b.Or(b.Less(places, 0), b.Greater(places, b.Sub(extent, 1)))
            places = b.Where(is_outside, -1, places)
        (found,) = _read(b, x, [b.Round(places) if to_even else b.round_outward(places)], extent)
    return b.reshape(found, *b.sizes(x, 0, 2), *b.sizes(grid, 1, -1))


@converts("affine_grid", out="Output")
def affine_grid(op: Call, b: Emitter) -> Result:
    theta, shape = op.input("Theta"), op.vector("output_shape", "OutputShape")
    count = fixed_size(shape, 0) - 2
    if count not in (2, 3):
        raise GraphoptError("output_shape must have four or five sizes")
    plane, corners, coordinates = b.vector(b.cut(shape, 2), 1), op.flag("align_corners", True), []
    for axis in reversed(range(count)):
        size = b.Cast(b.pick(shape, 2 + axis), to=theta.dtype)
        doubled = b.Sub(b.Add(b.Mul(b.Range(0, size, 1), 2), 1), size)
        line = b.Div(doubled, b.Sub(size, 1) if corners else size)
        coordinates.append(b.Expand(b.aligned(line, axis, count + 1), plane))
    points = b.Concat(*coordinates, b.full(1, theta.dtype, plane), axis=count)
    return b.MatMul(points, b.unsqueeze(b.move_axis(theta, 1, 2), range(1, count)))
