"""RotaryEmbedding, from x * cos + rotate_half(x) * sin."""

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import Rule, rule
from graphopt.ir.shapes.common import padded
from graphopt.passes.fuse.scalars import other_operand
from graphopt.passes.fuse.splits import sliced_range
from graphopt.passes.matching import either_order
from graphopt.passes.reshaping import reshaped, viewed

_ELEMENTWISE = facts.ops_with(facts.Trait.ELEMENTWISE)


def rotary_rule(may_refuse: bool) -> Rule:
    @rule("Add", since=23)
    def fuse_rotary(node: Node, build: Builder) -> Value | None:
        for straight, turned in either_order(node):
            for rotated, sin in either_order(turned.only_made_by("Mul")):
                x = _before_rotation(rotated)
                cos = None if x is None else other_operand(straight.only_made_by("Mul"), x)
                if x is None or cos is None or x.shape is None or x.dtype != dtypes.FLOAT:
                    continue
                certain = x.shape == node.output.shape and all(map(dims.positive, x.shape))
                if node.output.rank == 4 and (certain or may_refuse):
                    tables = [_half_table(build, table, x) for table in (cos, sin)]
                    return None if None in tables else build.RotaryEmbedding(x, *tables)
        return None

    return fuse_rotary


def _before_rotation(value: Value) -> Value | None:
    """x, for Concat(-x[..., half:], x[..., :half])."""
    concat = value.only_made_by("Concat")
    if (
        concat is None
        or len(concat.inputs) != 2
        or value.rank != 4
        or concat.attrs["axis"] % 4 != 3
    ):
        return None
    negation = concat.inputs[0].only_made_by("Neg")
    if negation is None:
        return None
    first, second = concat.inputs[1], negation.inputs[0]
    a, b = first.made_by("Slice", "Split"), second.made_by("Slice", "Split")
    if a is None or b is None or a.inputs[0] is not b.inputs[0] or first.shape != second.shape:
        return None
    x, half = a.inputs[0], (first.shape or (0,))[-1]
    if not isinstance(half, int) or x.shape != (*(first.shape or ())[:-1], 2 * half):
        return None
    if a is b:
        return x if a.outputs == [first, second] else None
    halves = [(3, range(half)), (3, range(half, 2 * half))]
    return x if [sliced_range(a), sliced_range(b)] == halves else None


def _half_table(build: Builder, table: Value, x: Value) -> Value | None:
    """The first half of the cosines or sines, as [batch, length, width / 2]."""
    if table.shape is None or x.shape is None or not _halves_equal(table):
        return None
    batch, heads, length, width = padded(table.shape, 4)
    if heads != 1 or width != x.shape[3] or not isinstance(width, int):
        return None
    half = build.Slice(table, starts=[0], ends=[width // 2], axes=[-1])
    rows = reshaped(build, half, (batch, length, width // 2))
    if rows is None or (batch, length) == (x.shape[0], x.shape[2]):
        return rows
    sizes = [build.Shape(x, start=axis, end=axis + 1) for axis in (0, 2)]
    return build.Expand(rows, build.Concat(*sizes, build.ints([1]), axis=0))


def _halves_equal(value: Value, axis: int = -1) -> bool:
    """Whether the second half of that axis repeats the first."""
    while value.tensor is None:
        node, rank = value.producer, value.rank or 0
        if node is None or value.shape is None or not value.made_by(node.op):
            return False
        source = node.inputs[0]
        if node.op == "Concat":
            return node.inputs == [source, source] and node.attrs["axis"] % rank == axis % rank
        if node.op == "Transpose":
            axis = (facts.permutation(node) or ())[axis] - rank
        elif node.op in _ELEMENTWISE:
            varying = [each for each in node.inputs if each.scalar is None]
            if len(varying) != 1:
                return False
            source = varying[0]
        elif not _keeps_last_axes(node, axis):
            return False
        value = source
    array = value.tensor.numpy()
    return array.shape[axis] % 2 == 0 and np.array_equal(
        array, np.roll(array, array.shape[axis] // 2, axis)
    )


def _keeps_last_axes(node: Node, axis: int) -> bool:
    """Whether it only picks or regroups along axes in front of `axis`, which is negative."""
    source, shape = node.inputs[0].shape, node.output.shape or ()
    if source is None or len(source) < -axis or source[axis:] != shape[axis:]:
        return False
    if node.op == "Gather":
        return bool(node.attrs.get("axis", 0) % len(source) < len(source) + axis)
    if node.op == "Slice":
        steps = facts.ints(node, "steps", (1,))
        return steps is not None and min(steps) > 0
    return viewed(node.output) is not None
