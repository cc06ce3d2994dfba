"""Attention, as two products and the softmax between them."""

from functools import reduce

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.target import Quirk
from graphopt.ir.tensor import Array
from graphopt.passes.opset.spelling.parts import (
    fixed_size,
    places_along,
    size_of,
    split_heads,
    widened,
)
from graphopt.passes.opset.steps import attribute, known

PADS_SHORT_MASKS = 24  # the opset from which a mask may be shorter than the keys
_SWAP_HEADS = (0, 2, 1, 3)
_MASK, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS = range(3, 7)


def attention(node: Node, build: Builder) -> list[Value]:
    query, key, value = (_by_head(node, build, place) for place in range(3))
    key, value = (
        new if past is None else build.Concat(past, new, axis=2)
        for past, new in ((node.input(_PAST_KEY), key), (node.input(_PAST_VALUE), value))
    )
    q, k, v = (widened(build, each) for each in (query, key, value))
    turned = build.Transpose(_for_each_head(build, k, q), perm=(0, 1, 3, 2))
    scores = capped = build.Mul(build.MatMul(q, turned), _scale(node, build, q))
    if (softcap := attribute(node, "softcap", 0)) > 0:
        cap = build.constant(softcap, q.dtype)
        capped = build.Mul(build.Tanh(build.Div(scores, cap)), cap)
    bias = _bias(node, build, q, k)
    masked = capped if bias is None else build.Add(capped, bias)
    weights = build.Softmax(masked, axis=3)
    result = build.MatMul(build.cast(weights, v.dtype), _for_each_head(build, v, q))
    if bias is not None and (blind := _blind_rows(node, build, bias)) is not None:
        weights, result = (
            build.Where(blind, build.constant(0, each.dtype), each) for each in (weights, result)
        )
    if node.inputs[0].rank == 3:
        hidden = (fixed_size(result, 1) or 0) * (fixed_size(result, 3) or 0)
        rows = build.Transpose(result, perm=_SWAP_HEADS)
        result = build.Reshape(rows, shape=[0, 0, hidden or -1])
    shown = (scores, capped, masked, weights)[attribute(node, "qk_matmul_output_mode", 0)]
    return [build.cast(result, query.dtype), key, value, build.cast(shown, query.dtype)]


def has_whole_mask(node: Node) -> bool:
    """Whether the mask, if any, is proved to be as long as the keys."""
    mask, key, past = node.input(_MASK), node.inputs[1], node.input(_PAST_KEY)
    if mask is None:
        return True
    if not mask.shape or not key.shape or (past is not None and not past.shape):
        return False
    return mask.shape[-1] == key.shape[-2] + (past.shape[2] if past and past.shape else 0)


def _by_head(node: Node, build: Builder, place: int) -> Value:
    """As [batch, heads, length, width]."""
    given = node.inputs[place]
    if known(given.rank, "rank") == 4:
        return given
    heads = known(attribute(node, "kv_num_heads" if place else "q_num_heads"), "number of heads")
    return build.Transpose(split_heads(build, given, heads), perm=_SWAP_HEADS)


def _for_each_head(build: Builder, shared: Value, query: Value) -> Value:
    """Neighbouring heads of the query may share one of the keys and values."""
    if shared.shape and query.shape and shared.shape[1] in (1, query.shape[1]):
        return shared
    group = build.Div(size_of(build, query, 1), size_of(build, shared, 1))
    return build.Gather(shared, build.Div(places_along(build, query, 1), group), axis=1)


def _scale(node: Node, build: Builder, query: Value) -> Value:
    if (scale := attribute(node, "scale")) is not None:
        return build.constant(scale, query.dtype)
    return build.Reciprocal(build.Sqrt(build.Cast(size_of(build, query, 3), to=query.dtype)))


def _bias(node: Node, build: Builder, query: Value, key: Value) -> Value | None:
    """What is added to the scores."""
    mask, bias = node.input(_MASK), None
    zero = build.constant(0, query.dtype)
    never = build.constant(_hiding_bias(node, build, query.dtype), query.dtype)
    if mask is not None:
        is_choice = known(mask.dtype or None, "type") == dtypes.BOOL
        bias = build.Where(mask, zero, never) if is_choice else build.cast(mask, query.dtype)
        if build.opset >= PADS_SHORT_MASKS and not has_whole_mask(node):
            missing = build.Sub(size_of(build, key, 2), size_of(build, mask, -1))
            at_the_end = build.ints([0] * (2 * known(mask.rank, "rank") - 1) + [1])
            bias = build.Pad(bias, build.Mul(missing, at_the_end), never)
    if hidden := _hidden_keys(node, build, query, key):
        bias = build.Where(reduce(build.Or, hidden), never, bias or zero)
    return bias


def _hidden_keys(node: Node, build: Builder, query: Value, key: Value) -> list[Value]:
    """One condition for each reason that a query may not see a key."""
    hidden, keys = [], places_along(build, key, 2)
    own = build.Unsqueeze(places_along(build, query, 2), axes=[1])  # its place among the keys
    if (counts := node.input(_KEY_COUNTS)) is not None:
        counts = build.Unsqueeze(counts, axes=[1, 2, 3])
        hidden.append(build.Not(build.Less(keys, counts)))
    if (past := node.input(_PAST_KEY)) is not None:
        own = build.Add(own, size_of(build, past, 2))
    elif counts is not None:
        own = build.Add(own, build.Sub(counts, size_of(build, query, 2)))
    before = attribute(node, "left_window_size", -1)
    after = 0 if attribute(node, "is_causal") else attribute(node, "right_window_size", -1)
    if before >= 0:
        hidden.append(build.Greater(build.Sub(own, keys), build.ints(before)))
    if after >= 0:
        hidden.append(build.Greater(build.Sub(keys, own), build.ints(after)))
    return hidden


def _blind_rows(node: Node, build: Builder, bias: Value) -> Value | None:
    """The queries that see no key, and so give zeros. None if there can't be any."""
    mask, has_window = node.input(_MASK), attribute(node, "left_window_size", -1) >= 0
    if mask is None and node.input(_KEY_COUNTS) is None and not has_window:
        return None
    top = build.ReduceMax(bias, axes=[-1]) if bias.rank != 0 else bias
    never = _hiding_bias(node, build, bias.dtype)
    return build.Less(top, build.constant(np.nextafter(never, np.zeros_like(never)), bias.dtype))


def _hiding_bias(node: Node, build: Builder, dtype: int) -> Array:
    """It and any lower one hide a key. That is -inf, but a kernel may use the lowest number."""
    target, given = build.target, node.inputs[0].dtype
    has_kernel = target.runs(node.op, build.opset) and given in (dtypes.FLOAT, dtypes.FLOAT16)
    if has_kernel and target.has(Quirk.ATTENTION_ZEROES_MASKED_ROWS):
        return np.asarray(np.finfo(dtypes.to_numpy(given)).min)
    return np.asarray(-np.inf, dtypes.to_numpy(dtype))
