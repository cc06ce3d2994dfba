"""The ends of detectors, which choose among scored boxes. A detection is class, score and box."""

import math

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod, suppression
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, Size, rank
from graphopt.paddle.ops.regions import image_offsets
from graphopt.paddle.suppression import Greedy, best, boxes_of, true_places


def _upright_boxes(op: Call) -> Value:
    boxes = op.input("BBoxes")
    if boxes.shape and isinstance(boxes.shape[-1], int) and boxes.shape[-1] != 4:
        raise GraphoptError("BBoxes must have four numbers each: polygons are not supported")
    return boxes


def _foreground(op: Call, b: Emitter, scores: Value, axis: int) -> Value:
    label = op.integer("background_label", 0)
    if label < 0:
        return scores
    is_background = b.Equal(b.count_to(b.size(scores, axis)), label)
    caps = b.Where(is_background, b.constant(-math.inf, scores.dtype), math.inf)
    return b.Min(scores, b.aligned(caps, axis, rank(scores)))


def _best_of_each_image(
    b: Emitter, scores: Value, images: Value, batch: Size, limit: int
) -> tuple[Value, Value]:
    """The places of at most `limit` scores of each image, best first, and how many each has."""
    if batch == 1:
        places = best(b, scores, limit)[1]
        return places, b.Shape(places)
    is_own = b.Equal(b.Unsqueeze(b.count_to(batch), axes=[1]), images)
    values, places = best(b, b.Where(is_own, scores, -math.inf), limit)
    is_real = b.Greater(values, -math.inf)
    counts = b.ReduceSum(b.Cast(is_real, to=dtypes.INT64), axes=[1], keepdims=0)
    return b.Gather(b.flat(places), true_places(b, is_real)), counts


def _detections(b: Emitter, labels: Value, scores: Value, boxes: Value) -> Value:
    """The labels are a column."""
    return b.Concat(b.Cast(labels, to=scores.dtype), b.Unsqueeze(scores, axes=[1]), boxes, axis=1)


def _flat_index(b: Emitter, picks: Value, outer: int, inner: int, size: Size) -> Value:
    rows, columns = (b.cut(picks, axis, axis + 1, 1) for axis in (outer, inner))
    return b.Cast(b.Add(b.Mul(rows, size), columns), to=dtypes.INT32)


def _greedy_picks(op: Call, b: Emitter, boxes: Value, scores: Value) -> Value:
    rule = Greedy(
        floor=op.number("score_threshold"),
        overlap=op.number("nms_threshold", 0.3),
        decay=op.number("nms_eta", 1),
        pixel=int(not op.flag("normalized", True)),
        limit=op.integer("keep_top_k"),
        entrants=op.integer("nms_top_k"),
    )
    return suppression.suppress(b, boxes, scores, rule)


def _with_shared_boxes(op: Call, b: Emitter) -> tuple[Value, Value, Value]:
    """Detections by image, class and falling score; their indices; the count of each image."""
    op.ignore("RoisNum")
    boxes, scores = _upright_boxes(op), op.input("Scores")
    picks = _greedy_picks(op, b, boxes, _foreground(op, b, scores, 1))
    places, counts = _best_of_each_image(
        b,
        b.GatherND(scores, picks),
        b.pick(picks, 0, 1),
        b.size(scores, 0),
        op.integer("keep_top_k"),
    )
    picks = b.Gather(picks, best(b, places, largest=False)[0])
    labels, found = b.cut(picks, 1, 2, 1), b.GatherND(scores, picks)
    index = _flat_index(b, picks, 0, 2, b.size(scores, 2))
    return _detections(b, labels, found, boxes_of(b, boxes, picks)), index, counts


def _with_boxes_by_class(op: Call, b: Emitter) -> tuple[Value, Value, Value]:
    """Likewise, but by image, class and row. The rows of all images come as one list, so in the
    suppression the classes are the batch and the images are the classes."""
    boxes, scores = b.move_axis(_upright_boxes(op), 0, 1), op.input("Scores")
    offsets, (rows, classes) = image_offsets(op, b, "BBoxes"), b.sizes(scores)
    batch = b.size(lod.ends(b, offsets), 0)
    is_own = b.Equal(b.Unsqueeze(b.count_to(batch), axes=[1]), lod.owners_among_few(b, offsets))
    by_class = b.Unsqueeze(b.move_axis(_foreground(op, b, scores, 1), 0, 1), axes=[1])
    scores = b.Where(is_own, by_class, -math.inf)
    picks = _greedy_picks(op, b, boxes, scores)
    places, counts = _best_of_each_image(
        b, b.GatherND(scores, picks), b.pick(picks, 1, 1), batch, op.integer("keep_top_k")
    )
    picks = b.Gather(picks, places)
    label, image, row = (b.pick(picks, axis, 1) for axis in range(3))
    ranks = b.Add(b.Mul(b.Add(b.Mul(image, classes), label), rows), row)
    picks = b.Gather(picks, best(b, ranks, largest=False)[1])
    labels, found = b.cut(picks, 0, 1, 1), b.GatherND(scores, picks)
    index = _flat_index(b, picks, 2, 0, classes)
    return _detections(b, labels, found, boxes_of(b, boxes, picks)), index, counts


@converts("multiclass_nms", "multiclass_nms2", "multiclass_nms3")
def multiclass_nms(op: Call, b: Emitter) -> Result:
    choose = _with_shared_boxes if rank(op.input("Scores")) == 3 else _with_boxes_by_class
    found, index, counts = choose(op, b)
    if op.type == "multiclass_nms3":
        return {"Out": found, "Index": index, "NmsRoisNum": b.Cast(counts, to=dtypes.INT32)}
    offsets = lod.from_lengths(b, counts)
    if op.type == "multiclass_nms2":
        return {"Out": Dense(found, (offsets,)), "Index": Dense(index, (offsets,))}
    # With no detection at all, the first version gives one sequence that holds -1.
    is_empty = b.Equal(b.Size(found), 0)
    rows = b.choose(is_empty, lambda: b.constant([[-1]], found.dtype), lambda: found)
    starts = b.choose(is_empty, lambda: b.ints([0, 1]), lambda: offsets)
    return Dense(rows, (starts,))


def _decays(op: Call, b: Emitter, boxes: Value, groups: Value, count: Size) -> Value:
    """For each box, the least that a better one of its group leaves of its score."""
    offsets = lod.from_lengths(b, lod.tally(b, groups, count))
    firsts, size = b.Gather(offsets, groups), b.size(groups, 0)
    better, pairs = lod.spans(b, firsts, b.Sub(b.count_to(size), firsts))
    worse, pixel = lod.owners(b, pairs), int(not op.flag("normalized", True))
    found = suppression.overlap(b, b.Gather(boxes, worse), b.Gather(boxes, better), pixel)
    # Paddle passes over NaN, here and below.
    positive = b.Where(b.Greater(found, 0), found, 0)
    most = b.ScatterElements(b.full(0, boxes.dtype, size), worse, positive, reduction="max")
    most, sigma = b.Gather(most, better), op.number("gaussian_sigma", 2)
    if op.flag("use_gaussian"):
        left = b.Exp(b.Mul(b.Sub(b.Mul(most, most), b.Mul(found, found)), sigma))
    else:
        left = b.Div(b.Sub(1, found), b.Sub(1, most))
    left = b.Where(b.Less(left, 1), left, 1)
    return b.ScatterElements(b.full(1, boxes.dtype, size), worse, left, reduction="min")


@converts("matrix_nms")
def matrix_nms(op: Call, b: Emitter) -> Result:
    """Overlap lowers a score instead of removing the box."""
    scores, floor = op.input("Scores"), op.number("score_threshold")
    open_scores = _foreground(op, b, scores, 1)
    open_scores = suppression.only_best(b, open_scores, floor, op.integer("nms_top_k"))
    picks, groups = suppression.candidates(b, open_scores, floor)
    boxes = boxes_of(b, _upright_boxes(op), picks)
    decays = _decays(op, b, boxes, groups, b.product(b.sizes(scores, 0, 2)))
    lowered = b.Mul(b.GatherND(scores, picks), decays)
    stays = true_places(b, b.Greater(lowered, op.number("post_threshold", 0)))
    places, counts = _best_of_each_image(
        b,
        b.Gather(lowered, stays),
        b.Gather(b.pick(picks, 0, 1), stays),
        b.size(scores, 0),
        op.integer("keep_top_k"),
    )
    places = b.Gather(stays, places)
    picks, lowered, boxes = (b.Gather(each, places) for each in (picks, lowered, boxes))
    return {
        "Out": _detections(b, b.cut(picks, 1, 2, 1), lowered, boxes),
        "Index": _flat_index(b, picks, 0, 2, b.size(scores, 2)),
        "RoisNum": b.Cast(counts, to=dtypes.INT32),
    }


@converts("nms", out="KeepBoxesIdxs")
def nms(op: Call, b: Emitter) -> Result:
    """The boxes come best first. One that is inside out overlaps nothing, like a flat one."""
    low, high = suppression.corners(b, b.cast(op.input("Boxes"), dtypes.FLOAT))
    boxes, threshold = b.Concat(low, b.Max(low, high), axis=1), op.number("iou_threshold", 1)
    if threshold < 0:
        raise op.unsupported("iou_threshold")
    scores = b.Neg(b.Cast(b.count_to(b.size(boxes, 0)), to=dtypes.FLOAT))
    picks = b.NonMaxSuppression(
        b.Unsqueeze(boxes, axes=[0]),
        b.Unsqueeze(scores, axes=[0, 1]),
        b.vector(b.size(boxes, 0)),
        np.array([min(threshold, 1)], np.float32),
    )
    return b.pick(picks, 2, 1)
