"""Pools the features under regions. The regions of all images come as one list of boxes."""

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.suppression import corners


def image_offsets(op: Call, b: Emitter, slot: str) -> Value:
    """Where the regions of each image start."""
    counts = op.optional("RoisNum")
    if counts is None:
        return op.lod(slot)[-1]
    return lod.from_lengths(b, b.cast(counts, dtypes.INT64))


def _images(op: Call, b: Emitter) -> Value:
    """For each region, its image."""
    return lod.owners_among_few(b, image_offsets(op, b, "ROIs"))


def _bins(op: Call) -> list[int]:
    return [op.integer("pooled_height", 1), op.integer("pooled_width", 1)]


@converts("roi_align")
def align(op: Call, b: Emitter) -> Result:
    height, width = _bins(op)
    return b.RoiAlign(
        op.input(),
        op.input("ROIs"),
        _images(op, b),
        output_height=height,
        output_width=width,
        spatial_scale=op.number("spatial_scale", 1),
        sampling_ratio=max(op.integer("sampling_ratio", -1), 0),
        coordinate_transformation_mode="half_pixel" if op.flag("aligned") else "output_half_pixel",
    )


@converts("roi_pool")
def pool_largest(op: Call, b: Emitter) -> Result:
    x, boxes = op.input(), op.input("ROIs")
    images = b.Unsqueeze(b.Cast(_images(op, b), to=boxes.dtype), axes=[1])
    regions, scale = b.Concat(images, boxes, axis=1), op.number("spatial_scale", 1)
    return b.MaxRoiPool(x, regions, pooled_shape=_bins(op), spatial_scale=scale)


@converts("psroi_pool")
def pool_by_position(op: Call, b: Emitter) -> Result:
    """Each bin averages channels of its own. Its sum comes from four running totals."""
    x, bins, scale = op.input(), _bins(op), op.number("spatial_scale", 1)
    low, high = corners(b, b.round_outward(op.input("ROIs")))
    start = b.Mul(low, scale)
    sides = b.Max(b.Sub(b.Mul(b.Add(high, 1), scale), start), 0.1)
    totals = b.Pad(b.cast(x, dtypes.DOUBLE), pads=[1, 1, 0, 0], axes=[2, 3])
    totals = b.CumSum(b.CumSum(totals, b.ints(2)), b.ints(3))
    plane = b.sizes(totals, 2)
    totals = b.reshape(totals, b.size(x, 0), op.integer("output_channels"), *bins, *plane)
    totals = b.Flatten(b.move_axis(totals, 1, -1), axis=5)
    edges = []  # for each axis, where the bins start and end: [region, row, column]
    for axis, count in enumerate(bins):
        origin, side = (b.cut(each, 1 - axis, 2 - axis, 1) for each in (start, sides))
        steps = b.Mul(b.constant(range(count + 1), x.dtype), b.Div(side, count))
        lines = b.Unsqueeze(b.Add(steps, origin), axes=[2 - axis])
        ends = b.Floor(b.cut(lines, 0, -1, 1 + axis)), b.Ceil(b.cut(lines, 1, axis=1 + axis))
        last = b.size(x, 2 + axis)
        edges.append([b.Min(b.Cast(b.Relu(end), to=dtypes.INT64), last) for end in ends])
    cells = b.reshape(b.count_to(b.product(bins)), *bins)
    planes = b.Add(b.Mul(b.aligned(_images(op, b), 0, 3), b.product(bins)), cells)
    (top, bottom), (left, right) = edges

    def strip(row: Value) -> Value:
        line = b.Mul(b.Add(b.Mul(planes, plane[0]), row), plane[1])
        return b.Sub(*(b.Gather(totals, b.Add(line, column)) for column in (right, left)))

    area = b.Cast(b.Max(b.Mul(b.Sub(bottom, top), b.Sub(right, left)), 1), to=dtypes.DOUBLE)
    means = b.Div(b.Sub(strip(bottom), strip(top)), b.Unsqueeze(area, axes=[3]))
    return b.move_axis(b.cast(means, x.dtype), 3, 1)
