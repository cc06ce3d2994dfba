"""Attention, from its two products and the softmax between them.

onnxruntime's Attention differs from the spelled-out form on rows that are masked whole, and on
NaN. The mask and the result are adjusted so that the answers stay the same.
"""

from typing import NamedTuple

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import Rule, rule
from graphopt.passes.fuse.finite import fails_with_value, mask_numbers
from graphopt.passes.fuse.scalars import scalar_step
from graphopt.passes.matching import either_order, fits_into
from graphopt.passes.reshaping import viewed


class Scores(NamedTuple):
    query: Value
    turned_key: Value  # with its last two axes swapped
    scale: float
    mask: Value | None


def attention_rule(may_refuse: bool) -> Rule:
    @rule("MatMul", since=23)
    def fuse_attention(node: Node, build: Builder) -> Value | None:
        """Softmax(q @ k.T * scale + mask) @ v -> Attention(q, k, v, mask)"""
        weights, value = node.inputs
        unguarded = without_nan_guard(weights, 0)
        softmax = (unguarded or weights).made_by("Softmax")
        if softmax is None or weights.only_user is not node or weights.dtype != dtypes.FLOAT:
            return None
        scores = _scores(softmax.inputs[0]) if softmax.attrs.get("axis", -1) in (-1, 3) else None
        if scores is None or not _fits(scores, value, node.output, may_refuse):
            return None
        return _attend(build, scores, value, unguarded is not None)

    return fuse_attention


def without_nan_guard(value: Value, fill: float | None = None) -> Value | None:
    """x, for Where(IsNaN(x), fill, x) with no other reader of x."""
    where = value.made_by("Where")
    test = where and where.inputs[0].only_made_by("IsNaN")
    if where is None or test is None or test.inputs[0] is not where.inputs[2]:
        return None
    x = where.inputs[2]
    filled = fill is None or (where.inputs[1].scalar == fill and value.rank == x.rank)
    return x if filled and len(x.uses) == 2 else None


def _unscaled(value: Value) -> tuple[Value, float]:
    scale = 1.0
    while (step := scalar_step(value.made_by("Mul", "Div"))) is not None:
        value, scale = step.source, scale * step.scale
    return value, scale


def _scores(value: Value) -> Scores | None:
    add = value.only_made_by("Add")
    options: list[tuple[Value, Value | None]] = [*either_order(add)] or [(value, None)]
    for scaled, mask in options:
        product, scale = _unscaled(scaled)
        matmul = product.only_made_by("MatMul")
        if matmul is not None and scaled.only_user is not None and mask is not scaled:
            (query, a), (key, b) = map(_unscaled, matmul.inputs)
            return (
                Scores(query, key, scale * a * b, mask) if 2**-20 < scale * a * b < 2**20 else None
            )
    return None


def _fits(scores: Scores, value: Value, result: Value, may_refuse: bool) -> bool:
    q, k, v = (each.shape or () for each in (scores.query, scores.turned_key, value))
    mask = (1, 1) if scores.mask is None else scores.mask.shape
    if not len(q) == len(k) == len(v) == result.rank == 4 or mask is None:
        return False
    # A size that is 1 by design is broadcast on every input, not just on odd ones.
    if len({size == 1 for size in (q[0], k[0], v[0])}) > 1:
        return False
    if (k[1] == 1) != (v[1] == 1) or q[1] == 1 != k[1]:
        return False
    full = (q[0], q[1], q[2], k[3])
    if any(size == 1 != given for size, given in zip(full[::-1], mask[::-1], strict=False)):
        return False
    matched = q[0] == k[0] == v[0] and k[1] == v[1] and k[1] in (1, q[1])
    exact = matched and all(map(dims.positive, (*q, *k, *v)))
    sizes = zip(mask[::-1], full[::-1], strict=False)
    return may_refuse or (exact and fits_into(mask, full) and all(a in (1, b) for a, b in sizes))


def _attend(build: Builder, scores: Scores, value: Value, guarded: bool) -> Value:
    turn = scores.turned_key.made_by("Transpose")
    swapped = turn is not None and facts.permutation(turn) == (0, 1, 3, 2)
    key = (
        turn.inputs[0]
        if turn and swapped
        else build.Transpose(scores.turned_key, perm=(0, 1, 3, 2))
    )
    repeats = 1
    shared_key, shared_value = _before_repeat(key), _before_repeat(value)
    if shared_key is not None and shared_value is not None and shared_key[1] == shared_value[1]:
        (key, repeats), value = shared_key, shared_value[0]
    mask = None if scores.mask is None else _mask(build, scores.mask, scores.query, key, guarded)
    result = build.Attention(scores.query, key, value, mask, scale=scores.scale)
    if not guarded or fails_with_value(scores.query, scores.turned_key, value, scores.mask):
        return result
    # The original weighs a row of NaN with zeros, which gives 0 unless the values aren't finite.
    total = build.ReduceSum(value, axes=[2])
    zeros = build.Sub(total, total)
    if repeats > 1:
        heads = (dims.static((value.shape or ())[1:2]) or (1,))[0]
        zeros = build.Gather(zeros, build.ints(np.repeat(np.arange(heads), repeats)), axis=1)
    return build.Where(build.IsNaN(result), zeros, result)


def _before_repeat(value: Value) -> tuple[Value, int] | None:
    """The heads that grouped-query attention repeats, and how often."""
    grouped = viewed(value)
    expand = None if grouped is None else grouped.made_by("Expand")
    source = None if expand is None else viewed(expand.inputs[0])
    if expand is None or source is None or source.rank != 4 or expand.output.rank != 5:
        return None
    batch, heads, length, width = source.shape or ()
    repeats = (expand.output.shape or ())[2]
    if not isinstance(repeats, int) or not isinstance(heads, int):
        return None
    shapes = expand.inputs[0].shape, expand.output.shape, value.shape
    wanted = (
        (batch, heads, 1, length, width),
        (batch, heads, repeats, length, width),
        (batch, heads * repeats, length, width),
    )
    return (source, repeats) if shapes == wanted else None


def _mask(build: Builder, mask: Value, query: Value, key: Value, guarded: bool) -> Value:
    numbers = mask_numbers(mask)
    lowest = np.finfo(np.float32).min
    if numbers is None or (numbers == lowest).any():
        # A row of the lowest float is a mean in the original, but onnxruntime gives it zeros.
        mask = build.Mul(mask, np.float32(1 - 2**-23))
    if not guarded and (numbers is None or np.isneginf(numbers).any()):
        # A row of -inf is NaN in the original.
        top = build.ReduceMax(mask, axes=[-1]) if mask.rank else mask
        mask = build.Add(mask, build.Sub(top, top))
    rows, columns = (1, 1, *(mask.shape or ()))[-2:]
    sizes = [
        build.Shape(source, start=2, end=3) if size == 1 else build.ints([1])
        for size, source in ((rows, query), (columns, key))
    ]
    return build.Expand(mask, build.Concat(*sizes, axis=0)) if 1 in (rows, columns) else mask
