"""The Attention operator, from the spellings that `attention_pattern` finds.

It may differ from the spelled-out form on NaN. The result is adjusted so that it doesn't.
"""

from typing import NamedTuple

import numpy as np

from graphopt.analysis.finite import fails_with_value, is_finite_with
from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dims, forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import spreads_to
from graphopt.passes.fuse import attention_masks as masks
from graphopt.passes.fuse.attention_heads import (
    before_repeat,
    heads_behind,
    joined,
    parted,
    turned_back,
)
from graphopt.passes.fuse.attention_pattern import Pattern, find_attention, in_order
from graphopt.passes.scalars import scalar_step


class _Operands(NamedTuple):
    """The first three are [batch, heads, length, width]."""

    query: Value
    key: Value
    value: Value
    mask: Value | None
    scale: float


@rule("MatMul", "Einsum", since=23)
def fuse_attention(node: Node, build: Builder) -> Value | None:
    found, may_refuse = find_attention(node), build.target.tolerates("Attention")
    if found is None or not masks.can_be_added(found.steps):
        return None
    if not build.target.runs("Attention", build.opset) or rounding_matters(node.output, build):
        return None
    first, second = found.first, found.second
    # The views that part the heads would be more nodes than go.
    if not may_refuse and 3 in (first.left.rank, node.output.rank):
        return None
    (query, a), (turned_key, b) = _unscaled(first.left), _unscaled(first.right)
    query = in_order(build, query, first.left_order)
    key = turned_back(build, in_order(build, turned_key, first.right_order))
    value = in_order(build, second.right, second.right_order)
    heads = found.heads or heads_behind(query, key, value)
    scale, mask = masks.scale_and_mask(build, found.steps, heads)
    query, key, value = (parted(build, each, heads) for each in (query, key, value))
    parts = _Operands(query, key, value, mask, scale * a * b)
    if not 2**-20 < parts.scale < 2**20 or not _fits(parts, may_refuse):
        return None
    hidden = _hiding_nan(build, found, parts)
    if hidden is None:
        return None
    result = _attend(build, hidden, found.guarded)
    result = joined(build, result, heads) if node.output.rank == 3 else result
    return in_order(build, result, tuple(np.argsort(second.result_order).tolist()))


def _unscaled(value: Value) -> tuple[Value, float]:
    scale = 1.0
    while (step := scalar_step(value.made_by("Mul", "Div"))) is not None:
        value, scale = step.source, scale * step.scale
    return value, scale


def _fits(parts: _Operands, may_refuse: bool) -> bool:
    q, k, v = (each.shape or () for each in parts[:3])
    mask = (1, 1) if parts.mask is None else parts.mask.shape
    if not len(q) == len(k) == len(v) == 4 or mask is None or len(mask) > 4:
        return False
    # A size that is 1 by design is broadcast on every input, not just on odd ones.
    if len({size == 1 for size in (q[0], k[0], v[0])}) > 1:
        return False
    if (k[1] == 1) != (v[1] == 1) or q[1] == 1 != k[1]:
        return False
    full = (q[0], q[1], q[2], k[2])
    if any(size == 1 != given for size, given in zip(full[::-1], mask[::-1], strict=False)):
        return False
    matched = q[0] == k[0] == v[0] and k[1] == v[1] and k[1] in (1, q[1])
    exact = matched and all(map(dims.positive, (*q, *k, *v)))
    return may_refuse or (exact and spreads_to(mask, full))


def _hiding_nan(build: Builder, found: Pattern, parts: _Operands) -> _Operands | None:
    """A mask that replaces scores hides a NaN among them, which an added mask does not.

    That makes no difference if the values hold a NaN too, since even a weight of 0 passes it on.
    """
    fills = masks.fills(found.steps)
    if not fills or is_finite_with([parts.query, parts.key], parts.value):
        return parts
    if not is_finite_with([parts.key], parts.value):
        return None
    # A query's NaN is hidden only in a row that is masked whole, and -inf spoils that row anyway.
    if max(fills) == -np.inf:
        return parts
    if not masks.is_only_filled(found.steps) or parts.mask is None or not parts.mask.rank:
        return None
    is_idle = build.Less(build.ReduceMax(parts.mask, axes=[-1]), np.float32(0))
    return parts._replace(query=build.Where(is_idle, np.float32(0), parts.query))


def _may_group(build: Builder, groups: int, mask: Value | None) -> bool:
    """If not, the keys and values stay repeated for each head."""
    if forms.has_heads(mask) and not build.may_make(forms.GROUPED_HEADS_WITH_MASKS):
        return False
    return groups == 1 or build.may_make(forms.GROUPED_HEADS)


def _attend(build: Builder, parts: _Operands, guarded: bool) -> Value:
    query, key, value, mask, scale = parts
    heads = repeats = 1
    keys, values = (before_repeat(x, build.target.tolerates("Attention")) for x in (key, value))
    if keys and values and keys[1:] == values[1:] and _may_group(build, keys[1], mask):
        (key, heads, repeats), value = keys, values[0]
        if not isinstance((query.shape or ())[1], int):
            query = build.Reshape(query, shape=[0, heads * repeats, 0, 0])
    mask = mask and masks.for_kernel(build, mask, query, key, guarded)
    result = build.Attention(query, key, value, mask, scale=scale)
    may_spoil = masks.may_spoil_row(build, parts.mask)
    if not guarded or (not may_spoil and fails_with_value(query, key, value, parts.mask)):
        return result
    # The original weighs a row of NaN with zeros, which gives 0 unless the values aren't finite.
    total = build.ReduceSum(value, axes=[2])
    zeros = build.Sub(total, total)
    if repeats > 1:
        zeros = build.Gather(zeros, build.ints(np.repeat(np.arange(heads), repeats)), axis=1)
    return build.Where(build.IsNaN(result), zeros, result)
