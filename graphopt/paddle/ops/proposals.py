"""Proposes regions, and moves them between the levels of a feature pyramid."""

import math

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod, suppression
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.ops.regions import image_offsets
from graphopt.paddle.suppression import Greedy, best, corners, true_places

_MOST_GROWTH = math.log(1000 / 16)


def _by_anchor(b: Emitter, x: Value, *fields: int) -> Value:
    """[image, anchor, ...] from [image, anchor of a cell and field, row, column]."""
    return b.Reshape(b.move_axis(x, 1, 3), shape=[0, -1, *fields])


def _moved(op: Call, b: Emitter, chosen: Value, pixel: int) -> tuple[Value, Value]:
    """The corners of the chosen anchors after their moves."""
    anchors, variances = (
        b.Gather(b.Reshape(op.input(slot), shape=[-1, 4]), chosen)
        for slot in ("Anchors", "Variances")
    )
    moves = _by_anchor(b, op.input("BboxDeltas"), 4)
    moves = b.GatherND(moves, b.Unsqueeze(chosen, axes=[2]), batch_dims=1)
    (shift, growth), (low, high) = corners(b, b.Mul(moves, variances)), corners(b, anchors)
    size = b.Add(b.Sub(high, low), pixel)
    center = b.Add(b.Mul(shift, size), b.Add(low, b.Mul(size, 0.5)))
    half = b.Mul(b.Mul(b.Exp(b.Min(growth, _MOST_GROWTH)), size), 0.5)
    return b.Sub(center, half), b.Sub(b.Add(center, half), pixel)


@converts("generate_proposals", "generate_proposals_v2")
def propose(op: Call, b: Emitter) -> Result:
    is_first = op.type == "generate_proposals"
    pixel, image = int(op.flag("pixel_offset", True)), op.input("ImInfo" if is_first else "ImShape")
    scores, chosen = best(b, _by_anchor(b, op.input("Scores")), op.integer("pre_nms_topN") or -1)
    extent = b.Gather(image, b.ints([[1, 0]]), axis=1)
    low, high = (b.Relu(b.Min(end, b.Sub(extent, pixel))) for end in _moved(op, b, chosen, pixel))
    sides = b.Sub(high, low)
    if is_first:
        sides = b.Div(sides, b.Gather(image, b.ints([[2]]), axis=1))
    shortest = b.Add(b.ReduceMin(sides, axes=[2], keepdims=0), pixel)
    is_large = b.GreaterOrEqual(shortest, max(op.number("min_size"), 1))
    scores = b.Where(is_large, scores, -math.inf)
    # An image in which all are too small gets one proposal of zeros.
    has_none = b.Less(b.ReduceMax(b.Cast(is_large, to=dtypes.FLOAT), axes=[1]), 1)
    spare = b.Where(has_none, b.constant(0, scores.dtype), -math.inf)
    scores = b.Unsqueeze(b.Concat(scores, spare, axis=1), axes=[1])
    boxes = b.Pad(b.Concat(low, high, axis=2), pads=[0, 1], axes=[1])
    overlap, limit = op.number("nms_thresh"), op.integer("post_nms_topN") or -1
    rule = Greedy(-math.inf, overlap, op.number("eta", 1), pixel, limit)
    if overlap > 0:
        picks = suppression.suppress(b, boxes, scores, rule, has_area=True)
    else:
        picks = suppression.places_of(b, b.Greater(scores, -math.inf))
    counts = lod.tally(b, b.pick(picks, 0, 1), b.size(scores, 0))
    offsets = (lod.from_lengths(b, counts),) if is_first else ()
    return {
        "RpnRois": Dense(suppression.boxes_of(b, boxes, picks), offsets),
        "RpnRoiProbs": Dense(b.Unsqueeze(b.GatherND(scores, picks), axes=[1]), offsets),
        "RpnRoisNum": b.Cast(counts, to=dtypes.INT32),
    }


@converts("distribute_fpn_proposals")
def distribute(op: Call, b: Emitter) -> Result:
    """A region twice as large goes one level up."""
    boxes, offsets = op.input("FpnRois"), image_offsets(op, b, "FpnRois")
    low, high = corners(b, boxes)
    area = suppression.area(b, b.Sub(high, low), int(op.flag("pixel_offset", True)))
    size = b.Add(b.Div(b.Sqrt(area), op.integer("refer_scale")), 1e-6)
    above = range(op.integer("min_level") + 1, op.integer("max_level") + 1)
    bounds = b.constant([2.0 ** (level - op.integer("refer_level")) for level in above], size.dtype)
    reached = b.Cast(b.GreaterOrEqual(b.Unsqueeze(size, axes=[1]), bounds), to=dtypes.INT64)
    levels, images = b.ReduceSum(reached, axes=[1], keepdims=0), lod.owners_among_few(b, offsets)
    rows = [true_places(b, b.Equal(levels, level)) for level in range(len(above) + 1)]
    batch = b.size(lod.ends(b, offsets), 0)
    counts = [lod.tally(b, b.Gather(images, each), batch) for each in rows]
    order = b.Concat(*rows, axis=0)
    restore = b.ScatterElements(order, order, b.count_to(b.size(order, 0)))
    return {
        "MultiFpnRois": [
            Dense(b.Gather(boxes, each), (lod.from_lengths(b, count),))
            for each, count in zip(rows, counts, strict=True)
        ],
        "MultiLevelRoIsNum": [b.Cast(count, to=dtypes.INT32) for count in counts],
        "RestoreIndex": b.Unsqueeze(b.Cast(restore, to=dtypes.INT32), axes=[1]),
    }


@converts("collect_fpn_proposals")
def collect(op: Call, b: Emitter) -> Result:
    """The best of all levels and images, by image."""
    boxes, scores = op.inputs("MultiLevelRois"), op.inputs("MultiLevelScores")
    given = [b.cast(counts, dtypes.INT64) for counts in op.inputs("MultiLevelRoIsNum")]
    offsets = [lod.from_lengths(b, counts) for counts in given] or [
        op.lod("MultiLevelScores", index=level)[-1] for level in range(len(scores))
    ]
    rows = best(b, b.flat(b.Concat(*scores, axis=0)), op.integer("post_nms_topN"))[1]
    images = b.Gather(b.Concat(*(lod.owners_among_few(b, each) for each in offsets), axis=0), rows)
    rows = b.Gather(rows, suppression.rising_order(b, images))
    counts = lod.tally(b, images, b.size(lod.ends(b, offsets[0]), 0))
    return {
        "FpnRois": Dense(b.Gather(b.Concat(*boxes, axis=0), rows), (lod.from_lengths(b, counts),)),
        "RoisNum": b.Cast(counts, to=dtypes.INT32),
    }
