"""Boxes: making, decoding and pooling them. A box is left, top, right, bottom."""

import math

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, rank


def _extent(b: Emitter, image: Value, dtype: int) -> Value:
    """Width and height."""
    return b.Cast(b.vector(b.size(image, 3), b.size(image, 2)), to=dtype)


def _cells(b: Emitter, image: Value) -> Value:
    """[row, column, 2]: the column and the row of each cell."""
    plane = b.vector(*b.sizes(image, 2), 1)
    lines = (b.aligned(b.count_to(b.size(image, axis)), axis - 2, 3) for axis in (3, 2))
    return b.Cast(b.Concat(*(b.Expand(line, plane) for line in lines), axis=2), to=image.dtype)


def _prior_sizes(op: Call) -> list[tuple[float, float]]:
    ratios, flips = [1.0], op.flag("flip", True)
    for ratio in op.numbers("aspect_ratios", []):
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    largest, sizes = op.numbers("max_sizes", []), []
    for index, size in enumerate(op.numbers("min_sizes")):
        boxes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        place = 1 if op.flag("min_max_aspect_ratios_order") else len(boxes)
        if largest:
            side = math.sqrt(size * largest[index])
            boxes.insert(place, (side, side))
        sizes += boxes
    return sizes


@converts("prior_box")
def prior_boxes(op: Call, b: Emitter) -> Result:
    x, steps = op.input("Input"), [op.number("step_w", 0), op.number("step_h", 0)]
    image = _extent(b, op.input("Image"), x.dtype)
    step = b.Div(image, _extent(b, x, x.dtype)) if 0 in steps else b.constant(steps, x.dtype)
    centers = b.Unsqueeze(b.Mul(b.Add(_cells(b, x), op.number("offset", 0.5)), step), axes=[2])
    halves = b.constant(np.array(_prior_sizes(op)) / 2, x.dtype)
    boxes = b.Concat(*(b.Div(side(centers, halves), image) for side in (b.Sub, b.Add)), axis=3)
    variances = b.Expand(b.constant(op.numbers("variances"), x.dtype), b.Shape(boxes))
    boxes = b.Clip(boxes, min=0, max=1) if op.flag("clip", True) else boxes
    return {"Boxes": boxes, "Variances": variances}


@converts("box_coder", out="OutputBox")
def decode_boxes(op: Call, b: Emitter) -> Result:
    op.choice("code_type", ["decode_center_size"])
    moves, pixel = op.input("TargetBox"), 0 if op.flag("box_normalized", True) else 1
    if rank(moves) != 3:
        raise GraphoptError("the boxes to decode must have three axes")
    one_a_row = op.choice("axis", (0, 1), 0) == 1
    priors = b.unsqueeze(op.input("PriorBox"), [1] * one_a_row)
    variances, fixed = op.optional("PriorBoxVar"), op.numbers("variance", [])
    if variances is not None:
        moves = b.Mul(moves, b.unsqueeze(variances, [1] * one_a_row))
    elif fixed:
        moves = b.Mul(moves, b.constant(fixed, moves.dtype))
    corner = b.cut(priors, 0, 2, -1)
    size = b.Add(b.Sub(b.cut(priors, 2, END, -1), corner), pixel)
    center = b.Add(b.Mul(b.Add(b.cut(moves, 0, 2, -1), 0.5), size), corner)
    half = b.Mul(b.Exp(b.cut(moves, 2, END, -1)), b.Mul(size, 0.5))
    boxes = b.Concat(b.Sub(center, half), b.Sub(b.Add(center, half), pixel), axis=2)
    return op.with_lod(boxes, "PriorBox" if one_a_row else "TargetBox")


@converts("yolo_box")
def yolo_boxes(op: Call, b: Emitter) -> Result:
    """A box below the threshold is all zeros, and so are its scores."""
    op.ignore("iou_aware_factor")
    x, classes, stretch = op.input(), op.integer("class_num"), op.number("scale_x_y", 1)
    anchors = np.reshape(op.numbers("anchors"), (-1, 1, 1, 2)) / op.integer("downsample_ratio", 32)
    batch, plane = b.size(x, 0), b.sizes(x, 2)
    fields = b.move_axis(b.reshape(x, batch, len(anchors), 5 + classes, *plane), 2, -1)
    image = b.Gather(b.cast(op.input("ImgSize"), x.dtype), b.ints([[[[1, 0]]]]), axis=1)
    grid = _extent(b, x, x.dtype)
    # Paddle 1 takes the grid for square.
    scale = b.Div(image, b.pick(grid, 1) if op.version < (2, 0) else grid)
    shift = b.Add(b.times(b.Sigmoid(b.cut(fields, 0, 2, -1)), stretch), (1 - stretch) / 2)
    center = b.Mul(b.Add(shift, _cells(b, x)), scale)
    half = b.Mul(b.Mul(b.Exp(b.cut(fields, 2, 4, -1)), b.constant(anchors / 2, x.dtype)), scale)
    low, high = b.Sub(center, half), b.Add(center, half)
    if op.flag("clip_bbox", True):
        low, high = b.Relu(low), b.Min(high, b.Sub(image, 1))
    confidence = b.Sigmoid(b.cut(fields, 4, 5, -1))
    is_weak = b.Less(confidence, op.number("conf_thresh", 0.01))
    scores = b.Mul(b.Sigmoid(b.cut(fields, 5, END, -1)), confidence)
    rows = batch, b.product([len(anchors), *plane])
    return {
        "Boxes": b.reshape(b.Where(is_weak, 0, b.Concat(low, high, axis=4)), *rows, 4),
        "Scores": b.reshape(b.Where(is_weak, 0, scores), *rows, classes),
    }


@converts("roi_align")
def pool_regions(op: Call, b: Emitter) -> Result:
    counts = op.optional("RoisNum")
    if counts is None:
        offsets = op.lod("ROIs")[-1]
    else:
        offsets = lod.from_lengths(b, b.cast(counts, dtypes.INT64))
    return Dense(
        b.RoiAlign(
            op.input(),
            op.input("ROIs"),
            lod.owners(b, offsets),
            output_height=op.integer("pooled_height", 1),
            output_width=op.integer("pooled_width", 1),
            spatial_scale=op.number("spatial_scale", 1),
            sampling_ratio=max(op.integer("sampling_ratio", -1), 0),
            coordinate_transformation_mode=(
                "half_pixel" if op.flag("aligned") else "output_half_pixel"
            ),
        )
    )
