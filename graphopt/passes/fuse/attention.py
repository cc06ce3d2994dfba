"""Attention, from its two products and the softmax between them.

A runtime's Attention may differ from the spelled-out form on rows that are masked whole, and on
NaN. The mask and the result are adjusted so that the answers stay the same.
"""

from typing import NamedTuple

import numpy as np

from graphopt.analysis.finite import fails_with_value, mask_numbers
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import Quirk
from graphopt.passes.formulas import Match, Number, Op, Variable
from graphopt.passes.matching import fits_into
from graphopt.passes.reshaping import viewed
from graphopt.passes.scalars import scalar_step

queries, turned_keys, values, bias, fill = (Variable() for _ in range(5))
factor = Number()
product = Op("MatMul", queries, turned_keys)
scaled = product * factor
softmax = Op("Softmax", scaled + bias | scaled, where=lambda n: n.attrs.get("axis", -1) in (-1, 3))
guard = Op("Where", Op("IsNaN", softmax), fill, softmax)
ATTENTION = Op("MatMul", guard | softmax, values)


class Scores(NamedTuple):
    query: Value
    turned_key: Value  # with its last two axes swapped
    scale: float
    mask: Value | None


@rule("MatMul", since=23)
def fuse_attention(node: Node, build: Builder) -> Value | None:
    found = ATTENTION.match_exactly(node) if node.inputs[0].made_by("Softmax", "Where") else None
    if found is None or not _is_private(found) or not build.target.runs("Attention", build.opset):
        return None
    (query, a), (key, b) = (_unscaled(found.value(part)) for part in (queries, turned_keys))
    mask = found.value(bias) if bias in found.parts else None
    scores, value = Scores(query, key, found.notes[factor] * a * b, mask), found.value(values)
    if any(each.dtype != dtypes.FLOAT for each in (query, value, found.value(softmax))):
        return None
    if not 2**-20 < scores.scale < 2**20:
        return None
    fits = _fits(scores, value, node.output, build.target.tolerates("Attention"))
    return _attend(build, scores, value, guard in found.parts) if fits else None


def _is_private(found: Match) -> bool:
    """Whether nothing else reads the scores or the weights, and a NaN among those becomes 0."""
    weights = found.value(guard if guard in found.parts else softmax)
    inner = found.value(product), found.value(scaled), found.node(softmax).inputs[0], weights
    if guard in found.parts and without_nan_guard(weights, 0) is None:
        return False
    return all(value.only_user is not None for value in inner)


def without_nan_guard(value: Value, number: float | None = None) -> Value | None:
    """x, for Where(IsNaN(x), number, x) with no other reader of x."""
    where = value.made_by("Where")
    test = where and where.inputs[0].only_made_by("IsNaN")
    if where is None or test is None or test.inputs[0] is not where.inputs[2]:
        return None
    x = where.inputs[2]
    filled = number is None or (where.inputs[1].scalar == number and value.rank == x.rank)
    return x if filled and len(x.uses) == 2 else None


def _unscaled(value: Value) -> tuple[Value, float]:
    scale = 1.0
    while (step := scalar_step(value.made_by("Mul", "Div"))) is not None:
        value, scale = step.source, scale * step.scale
    return value, scale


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
    zeroes = build.target.has(Quirk.ATTENTION_ZEROES_MASKED_ROWS)
    if zeroes and (numbers is None or (numbers == lowest).any()):
        # A row of the lowest float is a mean in the original.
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
