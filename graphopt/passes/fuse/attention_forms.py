"""An Attention takes in the cache and the head splitting around it."""

import math
from collections.abc import Mapping

from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import argument_items
from graphopt.passes.fuse.attention_pattern import without_nan_guard
from graphopt.passes.reshaping import reshaped, viewed

_SWAP_HEADS = (0, 2, 1, 3)
_PARTS_FIRST = (2, 0, 3, 1, 4)


def _is_plain(attention: Node, build: Builder) -> bool:
    """Causal masking and the like count positions from the cache, so they would change."""
    plain = attention.attrs.keys() <= {"scale"} and attention.inputs[0].rank == 4
    return plain and build.target.tolerates("Attention")


@rule("Attention", since=23)
def absorb_cache(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """Attention(q, Concat(past_k, k), Concat(past_v, v)) -> Attention with past and present."""
    if not _is_plain(node, build) or len(node.inputs) > 4 or len(node.outputs) > 1:
        return None
    joins = [join for value in node.inputs[1:3] if (join := value.made_by("Concat")) is not None]
    if len(joins) != 2 or joins[0] is joins[1]:
        return None
    for join in joins:
        # Whoever else reads the whole cache must be able to wait for the Attention.
        waits = all(user is node or user.position > node.position for user in join.output.uses)
        if len(join.inputs) != 2 or join.attrs["axis"] not in (2, -2) or not waits:
            return None
        if join.graph is not node.graph or any(part.rank != 4 for part in join.inputs):
            return None
    (past_key, key), (past_value, value) = (join.inputs for join in joins)
    inputs = [node.inputs[0], key, value, node.input(3), past_key, past_value]
    made = build.node("Attention", inputs, node.attrs, outputs=3)
    return dict(zip((node.output, *(join.output for join in joins)), made.outputs, strict=True))


@rule("Transpose", since=23)
def absorb_heads(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """Attention on [batch, heads, length, width] -> Attention on [batch, length, heads * width]"""
    heads, flatten = node.inputs[0], node.output.only_user
    if facts.permutation(node) != _SWAP_HEADS or heads.only_user is not node or flatten is None:
        return None
    unguarded = without_nan_guard(heads)
    attention = (unguarded or heads).made_by("Attention")
    if (
        attention is None
        or (unguarded or heads) is not attention.output
        or not _is_plain(attention, build)
    ):
        return None
    if flatten.op != "Reshape" or not attention.graph is flatten.graph is node.graph:
        return None
    sources = (_before_split(x) or _before_packed_split(build, x) for x in attention.inputs[:3])
    flat = [found for found in sources if found is not None]
    if len(flat) != 3 or flat[1][1] != flat[2][1]:
        return None
    inputs = [value for value, _ in flat] + attention.inputs[3:]
    made = build.like(attention, inputs, q_num_heads=flat[0][1], kv_num_heads=flat[1][1])
    result: Value | None = made.output
    if unguarded is not None and heads.producer is not None:
        zeros = heads.producer.inputs[1]
        batch, count, rows, width = zeros.shape if zeros.shape and zeros.rank == 4 else (0, 0, 0, 0)
        wide = reshaped(build, zeros, (batch, 1, count * width)) if rows == 1 else None
        fits = wide is not None and count == flat[0][1] and width == (heads.shape or ())[-1]
        result = build.Where(build.IsNaN(result), wide, result) if fits else None
    build.position = flatten.position
    result = result and _as_flattened(build, result, flatten)
    others = dict(zip(attention.outputs[1:], made.outputs[1:], strict=True))
    return None if result is None else others | {flatten.output: result}


def _before_split(value: Value) -> tuple[Value, int] | None:
    """x and the number of heads, for Transpose(Reshape(x, [batch, length, heads, width]))."""
    transpose = value.made_by("Transpose")
    if transpose is None or facts.permutation(transpose) != _SWAP_HEADS:
        return None
    split = transpose.inputs[0]
    source = viewed(split)
    if source is None or split.shape is None:
        return None
    batch, length, heads, width = split.shape
    fits = isinstance(heads, int) and source.shape == (batch, length, heads * width)
    return (source, heads) if fits and isinstance(heads, int) else None


def _before_packed_split(build: Builder, value: Value) -> tuple[Value, int] | None:
    """The same, for one of the parts in Reshape(x, [batch, length, parts, heads, width])."""
    pick, index = _picked(value)
    transpose = None if pick is None else pick.made_by("Transpose")
    if transpose is None or facts.permutation(transpose) != _PARTS_FIRST:
        return None
    source, shape = viewed(transpose.inputs[0]), transpose.inputs[0].shape or ()
    sizes = dims.static(shape[2:])
    if source is None or not sizes or source.shape != (*shape[:2], math.prod(sizes)):
        return None
    parts, heads, width = sizes
    start = index % parts * heads * width
    return build.Slice(source, starts=[start], ends=[start + heads * width], axes=[2]), heads


def _picked(value: Value) -> tuple[Value | None, int]:
    """x and i, for x[i]."""
    if gather := value.made_by("Gather"):
        data, index = gather.inputs
        is_one = index.rank == 0 and index.scalar is not None and not gather.attrs.get("axis")
        return (data, index.scalar) if is_one else (None, 0)
    part = viewed(value)
    split = None if part is None else part.made_by("Split")
    if part is None or split is None or value.shape is None or split.attrs.get("axis"):
        return None, 0
    is_even = all(each.shape == (1, *value.shape) for each in split.outputs)
    return (split.inputs[0], split.outputs.index(part)) if is_even else (None, 0)


def _as_flattened(build: Builder, result: Value, flatten: Node) -> Value | None:
    """The Reshape stays, for `simplify` to drop. Its target may copy the first two sizes alone."""
    target = argument_items(flatten, "shape")
    if target is None or not all(dims.differ(size, 0) for size in target[2:]):
        return None
    return build.like(flatten, [result, flatten.inputs[1]]).output
