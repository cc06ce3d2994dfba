"""Greedy suppression of overlapping boxes, with Paddle's measure of overlap.

Boxes are [batch, box, 4] and scores [batch, class, box], as for NonMaxSuppression. A pick is a row
of those three indices of a score.
"""

import math
from typing import NamedTuple

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.ir.shapes.common import Type
from graphopt.ir.to_proto import type_of
from graphopt.paddle.emitter import END, Emitter, Size


class Greedy(NamedTuple):
    floor: float  # a candidate's score is above it
    overlap: float  # the most that a box may have with a better one
    decay: float  # each kept box multiplies `overlap` by it, while that is above a half
    pixel: int  # 1 if a side counts both its ends
    limit: int  # of kept boxes in a class, or -1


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
    """At most `limit` values along the last axis and their places, with ties in their order."""
    size: Size = b.size(x, -1)
    if limit == 0:  # TopK may not be given a constant 0
        return [b.cut(each, 0, 0, -1) for each in best(b, x, 1)]
    if limit > 0:
        size = min(size, limit) if isinstance(size, int) else b.Min(size, limit)
    return b.node("TopK", [x, b.vector(size)], {"largest": int(largest)}, outputs=2).outputs


def places_of(b: Emitter, mask: Value) -> Value:
    """A row of indices for each true element."""
    return b.Transpose(b.NonZero(mask), perm=[1, 0])


def boxes_of(b: Emitter, boxes: Value, picks: Value) -> Value:
    return b.GatherND(boxes, b.Gather(picks, b.ints([0, 2]), axis=1))


def only_best(b: Emitter, scores: Value, floor: float, limit: int) -> Value:
    """Leaves at most `limit` scores of a class above `floor`. Only crowded classes are sorted."""
    size = b.size(scores, 2)
    if limit < 0 or (isinstance(size, int) and size <= limit):
        return scores
    above = b.Cast(b.Greater(scores, floor), to=dtypes.FLOAT)
    crowded = places_of(b, b.Greater(b.ReduceSum(above, axes=[2], keepdims=0), limit))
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
    groups, order = best(b, groups, largest=False)
    return b.Gather(picks, order), groups


def suppress(
    b: Emitter, boxes: Value, scores: Value, rule: Greedy, has_area: bool = False
) -> Value:
    """The kept picks, by batch, class and falling score. `has_area` holds for all candidates.

    NonMaxSuppression measures as Paddle does unless a box is flat, inside out, or so small that
    the added pixel could bridge a gap to another and suppress it. A Loop takes those runs.
    """
    decays = rule.decay < 1 and rule.overlap > 0.5
    if decays or boxes.dtype != dtypes.FLOAT or not 0 < rule.overlap <= 1:
        return _one_by_one(b, boxes, scores, rule)
    if has_area and not rule.pixel:
        return _at_once(b, boxes, scores, rule)
    low, high = corners(b, boxes)
    least = rule.pixel * (1 / rule.overlap - 1) / 2
    is_thin = b.LessOrEqual(b.ReduceMin(b.Sub(high, low), axes=[2], keepdims=0), least)
    thin_scores = b.Where(is_thin, b.ReduceMax(scores, axes=[1], keepdims=0), -math.inf)
    picks = b.choose(
        b.Greater(b.ReduceMax(thin_scores, keepdims=0), rule.floor),
        lambda: _one_by_one(b, boxes, scores, rule),
        lambda: _at_once(b, boxes, scores, rule),
    )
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
    """Each pass keeps the best open candidate of every class, and closes those it overlaps."""
    picks, groups = candidates(b, scores, rule.floor)
    own, count = boxes_of(b, boxes, picks), b.size(picks, 0)
    places = b.count_to(count)
    no_leaders = b.Expand(b.Sub(count, 1), b.vector(b.product(b.sizes(scores, 0, 2))))
    none = b.full(0, dtypes.BOOL, count)
    allowed = b.constant(rule.overlap, boxes.dtype)
    starts = [b.Not(none), none, b.full(-math.inf, boxes.dtype, count), allowed]
    with b.subgraph("suppress") as body:
        for dtype in (dtypes.INT64, dtypes.BOOL):
            value = b.add_input(Type(dtype, ()))
            value.declared = ValueInfoProto(name=value.name, type=type_of(value))
        is_open, is_kept, worst, allowed = (b.add_input(Type(v.dtype, v.shape)) for v in starts)
        firsts = b.ScatterElements(
            no_leaders, groups, b.Where(is_open, places, END), reduction="min"
        )
        leaders = b.Gather(firsts, groups)
        leads = b.And(is_open, b.Equal(leaders, places))
        found = overlap(b, own, b.Gather(own, leaders), rule.pixel)
        if rule.decay < 1:
            allowed = b.Where(b.Greater(allowed, 0.5), b.Mul(allowed, rule.decay), allowed)
            worst = b.Max(worst, found)
            found = b.Where(b.IsNaN(found), found, worst)
        is_open = b.And(b.Xor(is_open, leads), b.LessOrEqual(found, allowed))
        b.set_outputs([_any(b, is_open), is_open, b.Or(is_kept, leads), worst, allowed])
    passes = b.ints(rule.limit) if rule.limit >= 0 else None
    loop = b.node("Loop", [passes, _any(b, starts[0]), *starts], {"body": body}, outputs=4)
    return b.Compress(picks, b.assume(loop.outputs[1], dtypes.BOOL, none.shape), axis=0)


def _any(b: Emitter, mask: Value) -> Value:
    return b.Greater(b.ReduceSum(b.Cast(mask, to=dtypes.FLOAT), keepdims=0), 0)
