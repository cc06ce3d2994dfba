"""Greedy suppression of overlapping boxes, with Paddle's measure of overlap.

Boxes are [batch, box, 4] and scores [batch, class, box], as for NonMaxSuppression. A pick is a row
of those three indices of a score.
"""

import math
from typing import NamedTuple

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.shapes.common import Type
from graphopt.paddle.emitter import Emitter, Size, rank


class Greedy(NamedTuple):
    floor: float  # a candidate's score is above it
    overlap: float  # the most that a box may have with a better one
    decay: float  # each kept box multiplies `overlap` by it, while that is above a half
    pixel: int  # 1 if a side counts both its ends
    limit: int  # of kept boxes in a class, or -1
    entrants: int = -1  # only so many of a class's best candidates take part


def corners(b: Emitter, boxes: Value) -> list[Value]:
    return b.node("Split", [boxes], {"axis": -1, "split": [2, 2]}, outputs=2).outputs


def area(b: Emitter, sides: Value, pixel: int) -> Value:
    """Of each row of width and height. It is 0 if one is negative."""
    is_inverted = b.Less(b.ReduceMin(sides, axes=[-1], keepdims=0), 0)
    return b.Where(is_inverted, 0, _product(b, sides, pixel))


def _product(b: Emitter, sides: Value, pixel: int) -> Value:
    return b.ReduceProd(b.Add(sides, 1) if pixel else sides, axes=[-1], keepdims=0)


def overlap(b: Emitter, first: Value, second: Value, pixel: int) -> Value:
    """Intersection over union, row by row. It is NaN for two boxes without area that touch."""
    (low, high), (other_low, other_high) = corners(b, first), corners(b, second)
    gap = b.ReduceMax(b.Max(b.Sub(low, other_high), b.Sub(other_low, high)), axes=[-1], keepdims=0)
    shared = _product(b, b.Sub(b.Min(high, other_high), b.Max(low, other_low)), pixel)
    areas = area(b, b.Sub(high, low), pixel), area(b, b.Sub(other_high, other_low), pixel)
    return b.Where(b.Greater(gap, 0), 0, b.Div(shared, b.Sub(b.Add(*areas), shared)))


def best(b: Emitter, x: Value, limit: int = -1, largest: bool = True) -> list[Value]:
    """At most `limit` values along the last axis and their places. OpenVINO orders ties freely."""
    size: Size = b.size(x, -1)
    if limit == 0:  # TopK may not be given a constant 0
        return [b.cut(each, 0, 0, -1) for each in best(b, x, 1)]
    if limit > 0:
        size = min(size, limit) if isinstance(size, int) else b.Min(size, limit)
    return b.node("TopK", [x, b.vector(size)], {"largest": int(largest)}, outputs=2).outputs


def rising_order(b: Emitter, keys: Value) -> Value:
    """The places that sort a vector of integers, with ties in their order in every runtime."""
    size = b.size(keys, 0)
    return best(b, b.Add(b.Mul(keys, size), b.count_to(size)), largest=False)[1]


def places_of(b: Emitter, mask: Value) -> Value:
    """A row of indices for each true element."""
    return b.Transpose(b.NonZero(mask), perm=[1, 0])


def true_places(b: Emitter, mask: Value) -> Value:
    """To gather by. After a Compress, OpenVINO no longer knows the rank."""
    return b.flat(b.NonZero(b.flat(mask)))


def boxes_of(b: Emitter, boxes: Value, picks: Value) -> Value:
    return b.GatherND(boxes, b.Gather(picks, b.ints([0, 2]), axis=1))


def _may_be_crowded(b: Emitter, scores: Value, limit: int) -> bool:
    size = b.size(scores, 2)
    return limit >= 0 and not (isinstance(size, int) and size <= limit)


def _crowds(b: Emitter, scores: Value, floor: float) -> Value:
    """How many scores of each class are above `floor`."""
    return b.ReduceSum(b.Cast(b.Greater(scores, floor), to=dtypes.FLOAT), axes=[2], keepdims=0)


def only_best(b: Emitter, scores: Value, floor: float, limit: int) -> Value:
    """Leaves at most `limit` scores of a class above `floor`. Only crowded classes are sorted."""
    if not _may_be_crowded(b, scores, limit):
        return scores
    crowded = places_of(b, b.Greater(_crowds(b, scores, floor), limit))
    rows = b.GatherND(scores, crowded)
    values, places = best(b, rows, limit)
    thinned = b.ScatterElements(b.full_like(-math.inf, rows), places, values, axis=1)
    return b.ScatterND(scores, crowded, thinned)


def candidates(b: Emitter, scores: Value, floor: float) -> tuple[Value, Value]:
    """The picks above `floor` by batch, class and falling score, and each one's class number,
    counted through all batches."""
    picks = places_of(b, b.Greater(scores, floor))
    picks = b.Gather(picks, best(b, b.GatherND(scores, picks))[1])
    groups = b.Add(b.Mul(b.pick(picks, 0, 1), b.size(scores, 1)), b.pick(picks, 1, 1))
    order = rising_order(b, groups)
    return b.Gather(picks, order), b.Gather(groups, order)


def suppress(
    b: Emitter, boxes: Value, scores: Value, rule: Greedy, has_area: bool = False
) -> Value:
    """The kept picks, by batch, class and falling score. `has_area` holds for all candidates.

    NonMaxSuppression measures as Paddle does unless a box is thin: flat, inside out, or so small
    that the added pixel could bridge a gap to another and suppress it. A Loop takes those runs.
    """
    decays = rule.decay < 1 and rule.overlap > 0.5
    if decays or boxes.dtype != dtypes.FLOAT or not 0 < rule.overlap <= 1:
        return _one_by_one(b, boxes, only_best(b, scores, rule.floor, rule.entrants), rule)
    if has_area and not rule.pixel:
        return _at_once(b, boxes, only_best(b, scores, rule.floor, rule.entrants), rule)
    low, high = corners(b, boxes)
    sides, thin = b.Sub(high, low), rule.pixel * (1 / rule.overlap - 1) / 2

    def with_care() -> Value:
        left = only_best(b, scores, rule.floor, rule.entrants)
        is_thin = b.LessOrEqual(b.ReduceMin(sides, axes=[2], keepdims=0), thin)
        thin_scores = b.Where(is_thin, b.ReduceMax(left, axes=[1], keepdims=0), -math.inf)
        return b.choose(
            b.Greater(b.ReduceMax(thin_scores, keepdims=0), rule.floor),
            lambda: _one_by_one(b, boxes, left, rule),
            lambda: _at_once(b, boxes, left, rule),
        )

    # This quicker test settles most runs.
    is_plain = b.Greater(b.ReduceMin(sides, keepdims=0), thin)
    if _may_be_crowded(b, scores, rule.entrants):
        most = b.ReduceMax(_crowds(b, scores, rule.floor), keepdims=0)
        is_plain = b.And(is_plain, b.LessOrEqual(most, rule.entrants))
    picks = b.choose(is_plain, lambda: _at_once(b, boxes, scores, rule), with_care)
    return b.assume(picks, dtypes.INT64, [None, 3])


def _at_once(b: Emitter, boxes: Value, scores: Value, rule: Greedy) -> Value:
    return b.NonMaxSuppression(
        b.Add(boxes, b.constant([0, 0, 1, 1], boxes.dtype)) if rule.pixel else boxes,
        scores,
        b.ints([rule.limit if rule.limit >= 0 else 2**31 - 1]),
        b.constant([rule.overlap], dtypes.FLOAT),
        b.constant([rule.floor], dtypes.FLOAT),
    )


def _one_by_one(b: Emitter, boxes: Value, scores: Value, rule: Greedy) -> Value:
    """Each pass keeps the best waiting candidate of every class, and drops those it overlaps."""
    picks, groups = candidates(b, scores, rule.floor)
    own, places = boxes_of(b, boxes, picks), b.count_to(b.size(picks, 0))
    unmeasured = b.full(-math.inf, boxes.dtype, b.size(picks, 0))
    # The kept ones start with a placeholder, since OpenVINO fails on an empty start.
    starts = [b.ints([-1]), places, unmeasured, b.constant(rule.overlap, boxes.dtype)]
    with b.subgraph("suppress") as body:
        b.add_loop_inputs()
        kept, waiting, worst, allowed = (
            b.add_input(Type(v.dtype, [None] * rank(v))) for v in starts
        )
        classes = b.Gather(groups, waiting)
        leads = b.Greater(classes, b.cut(b.Concat(b.ints([-1]), classes, axis=0), 0, -1))
        leaders = b.Gather(waiting, true_places(b, leads))
        leader = b.Gather(leaders, b.Sub(b.CumSum(b.Cast(leads, to=dtypes.INT64), b.ints(0)), 1))
        found = overlap(b, b.Gather(own, waiting), b.Gather(own, leader), rule.pixel)
        if rule.decay < 1:  # a lower bar holds against the boxes kept earlier too
            allowed = b.Where(b.Greater(allowed, 0.5), b.Mul(allowed, rule.decay), allowed)
            found = b.Where(b.Greater(worst, found), worst, found)
        stays = true_places(b, b.And(b.Not(leads), b.LessOrEqual(found, allowed)))
        waiting, worst = b.Gather(waiting, stays), b.Gather(found, stays)
        kept = b.Concat(kept, leaders, axis=0)
        b.set_outputs([b.Greater(b.Size(waiting), 0), kept, waiting, worst, allowed])
    passes = b.ints(rule.limit) if rule.limit >= 0 else None
    loop = b.node(
        "Loop", [passes, b.Greater(b.Size(places), 0), *starts], {"body": body}, outputs=4
    )
    kept = b.assume(loop.outputs[0], dtypes.INT64, [None])
    return b.Gather(picks, b.cut(best(b, kept, largest=False)[0], 1))
