"""RotaryEmbedding, from x * cos + rotate_half(x) * sin."""

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import padded
from graphopt.passes.formulas import Match, Op, Variable
from graphopt.passes.fuse.splits import sliced_range
from graphopt.passes.matching import closely_follows
from graphopt.passes.reshaping import reshaped, viewed

x, cos, sin, first, second = (Variable() for _ in range(5))
rotated = Op("Concat", -second, first, where=lambda node: node.attrs["axis"] in (-1, 3))
ROTARY = x * cos + rotated * sin


@rule("Add", since=23)
def fuse_rotary(node: Node, build: Builder) -> Value | None:
    if node.output.rank != 4 or not closely_follows(node, "Concat"):
        return None
    for found in ROTARY.ways(node):
        data = found.value(x)
        if data.dtype != dtypes.FLOAT or data.rank != 4 or not _are_halves(found):
            continue
        if rounding_matters(node.output, build):
            return None
        certain = data.shape == node.output.shape and all(map(dims.positive, data.shape or ()))
        if found.value(rotated).only_user and (
            certain or build.target.tolerates("RotaryEmbedding")
        ):
            tables = [_half_table(build, found.value(part), data) for part in (cos, sin)]
            return None if None in tables else build.RotaryEmbedding(data, *tables)
    return None


def _are_halves(found: Match) -> bool:
    """Whether `first` and `second` are the two halves of the last axis of x."""
    whole, halves = found.value(x), [found.value(first), found.value(second)]
    a, b = (half.made_by("Slice", "Split") for half in halves)
    if a is None or b is None or not a.inputs[0] is b.inputs[0] is whole:
        return False
    *leading, size = halves[0].shape or (0,)
    if halves[0].shape != halves[1].shape or whole.shape != (*leading, 2 * size):
        return False
    if a is b or not isinstance(size, int):
        return a.outputs == halves
    return [sliced_range(a), sliced_range(b)] == [(3, range(size)), (3, range(size, 2 * size))]


def _half_table(build: Builder, table: Value, data: Value) -> Value | None:
    """The first half of the cosines or sines, as [batch, length, width / 2]."""
    if table.shape is None or data.shape is None or not _halves_equal(table):
        return None
    batch, heads, length, width = padded(table.shape, 4)
    if heads != 1 or width != data.shape[3] or not isinstance(width, int):
        return None
    if _may_widen(batch, data.shape[0]) or _may_widen(length, data.shape[2]):
        return None
    half = build.Slice(table, starts=[0], ends=[width // 2], axes=[-1])
    rows = reshaped(build, half, (batch, length, width // 2))
    if rows is None or (batch, length) == (data.shape[0], data.shape[2]):
        return rows
    sizes = [build.Shape(data, start=axis, end=axis + 1) for axis in (0, 2)]
    return build.Expand(rows, build.Concat(*sizes, build.ints([1]), axis=0))


def _may_widen(table: dims.Dim, data: dims.Dim) -> bool:
    """Whether the data may be broadcast to the table by design. Two open sizes are meant alike."""
    return table not in (1, data) and (data == 1 or isinstance(table, int))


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
        elif node.op in facts.ELEMENTWISE:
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
