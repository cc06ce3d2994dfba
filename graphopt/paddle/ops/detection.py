"""Boxes: coding, clipping and comparing them. A box is left, top, right, bottom."""

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, rank
from graphopt.paddle.ops.priors import cells, extent
from graphopt.paddle.suppression import corners


@converts("box_coder", out="OutputBox")
def code_boxes(op: Call, b: Emitter) -> Result:
    code = op.choice("code_type", ["encode_center_size", "decode_center_size"])
    targets, pixel = op.input("TargetBox"), 0 if op.flag("box_normalized", True) else 1
    one_a_row = op.choice("axis", (0, 1), 0) == 1 and code == "decode_center_size"
    corner, far = corners(b, b.unsqueeze(op.input("PriorBox"), [1] * one_a_row))
    size = b.Add(b.Sub(far, corner), pixel)
    variances, fixed = op.optional("PriorBoxVar"), op.numbers("variance", [])
    if variances is None:
        variances = b.constant(fixed or 1, targets.dtype)
    else:
        variances = b.unsqueeze(variances, [1] * one_a_row)
    if code == "encode_center_size":
        result = b.Div(_encoded(b, targets, corner, size, pixel), variances)
    else:
        result = _decoded(b, b.Mul(targets, variances), corner, size, pixel)
    return op.with_lod(result, "PriorBox" if one_a_row else "TargetBox")


def _encoded(b: Emitter, boxes: Value, corner: Value, size: Value, pixel: int) -> Value:
    """The move from each prior to each box."""
    low, high = corners(b, b.Unsqueeze(boxes, axes=[1]))
    shift = b.Sub(b.Mul(b.Add(low, high), 0.5), b.Add(corner, b.Mul(size, 0.5)))
    growth = b.Log(b.Abs(b.Div(b.Add(b.Sub(high, low), pixel), size)))
    return b.Concat(b.Div(shift, size), growth, axis=2)


def _decoded(b: Emitter, moves: Value, corner: Value, size: Value, pixel: int) -> Value:
    if rank(moves) != 3:
        raise GraphoptError("the boxes to decode must have three axes")
    shift, growth = corners(b, moves)
    center = b.Add(b.Mul(b.Add(shift, 0.5), size), corner)
    half = b.Mul(b.Exp(growth), b.Mul(size, 0.5))
    return b.Concat(b.Sub(center, half), b.Sub(b.Add(center, half), pixel), axis=2)


@converts("yolo_box")
def yolo_boxes(op: Call, b: Emitter) -> Result:
    """A box below the threshold is all zeros, and so are its scores."""
    x, classes, stretch = op.input(), op.integer("class_num"), op.number("scale_x_y", 1)
    anchors = np.reshape(op.numbers("anchors"), (-1, 1, 1, 2)) / op.integer("downsample_ratio", 32)
    batch, plane = b.size(x, 0), b.sizes(x, 2)
    extra, share = len(anchors) * op.flag("iou_aware"), op.number("iou_aware_factor", 0.5)
    fields = b.cut(x, extra, axis=1) if extra else x
    fields = b.move_axis(b.reshape(fields, batch, len(anchors), 5 + classes, *plane), 2, -1)
    image = b.Gather(b.cast(op.input("ImgSize"), x.dtype), b.ints([[[[1, 0]]]]), axis=1)
    grid = extent(b, x, x.dtype)
    # Paddle 1 takes the grid for square.
    scale = b.Div(image, b.pick(grid, 1) if op.version < (2, 0) else grid)
    shift = b.Add(b.times(b.Sigmoid(b.cut(fields, 0, 2, -1)), stretch), (1 - stretch) / 2)
    center = b.Mul(b.Add(shift, cells(b, x)), scale)
    half = b.Mul(b.Mul(b.Exp(b.cut(fields, 2, 4, -1)), b.constant(anchors / 2, x.dtype)), scale)
    low, high = b.Sub(center, half), b.Add(center, half)
    if op.flag("clip_bbox", True):
        low, high = b.Relu(low), b.Min(high, b.Sub(image, 1))
    confidence = b.Sigmoid(b.cut(fields, 4, 5, -1))
    if extra:
        fit = b.Sigmoid(b.Unsqueeze(b.cut(x, 0, extra, 1), axes=[4]))
        confidence = b.Mul(b.Pow(confidence, 1 - share), b.Pow(fit, share))
    is_weak = b.Less(confidence, op.number("conf_thresh", 0.01))
    scores = b.Mul(b.Sigmoid(b.cut(fields, 5, END, -1)), confidence)
    rows = batch, b.product([len(anchors), *plane])
    return {
        "Boxes": b.reshape(b.Where(is_weak, 0, b.Concat(low, high, axis=4)), *rows, 4),
        "Scores": b.reshape(b.Where(is_weak, 0, scores), *rows, classes),
    }


@converts("box_clip", out="Output", lod="Input")
def clip_boxes(op: Call, b: Emitter) -> Result:
    """To the size that each image had before it was scaled."""
    boxes, images = op.input("Input"), op.input("ImInfo")
    sizes = b.Div(b.Gather(images, b.ints([1, 0, 1, 0]), axis=1), b.cut(images, 2, 3, 1))
    lasts = b.Gather(b.Sub(b.round_outward(sizes), 1), lod.owners(b, op.lod("Input")[-1]))
    fours = b.Reshape(boxes, shape=[0, -1, 4])
    return b.reshape_like(b.Relu(b.Min(fours, b.Unsqueeze(lasts, axes=[1]))), boxes)


@converts("iou_similarity", lod="X")
def similarity(op: Call, b: Emitter) -> Result:
    """Of each box with each other one."""
    pixel = int(not op.flag("box_normalized", True))
    low, high = corners(b, b.Unsqueeze(op.input(), axes=[1]))
    other_low, other_high = corners(b, op.input("Y"))
    ends = (low, high), (other_low, other_high), (b.Max(low, other_low), b.Min(high, other_high))
    *own, common = (b.Add(b.Sub(end, start), pixel) for start, end in ends)
    *areas, shared = (b.ReduceProd(x, axes=[-1], keepdims=0) for x in (*own, b.Relu(common)))
    return b.Div(shared, b.Add(b.Sub(b.Add(*areas), shared), 1e-10))
