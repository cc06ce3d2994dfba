"""Concats that nest, hold nothing, or are taken apart again."""

from itertools import accumulate

from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import slice_range
from graphopt.ir.rules import rule
from graphopt.passes.simplify.slices import cuts_of

_MAX_PARTS = 256  # flattening a long chain without end would take quadratic time


def _axis(node: Node, value: Value) -> int:
    """Counted from the front, where the rank is known."""
    axis: int = node.attrs.get("axis", 0)
    return axis % value.rank if value.rank else axis


def _lengths(concat: Node) -> list[Dim] | None:
    """Each part's size on the joined axis, if all other sizes are proved equal.

    onnxruntime lets an empty part have any shape.
    """
    axis, whole = _axis(concat, concat.output), concat.output.shape
    shapes = [part.shape for part in concat.inputs if part.shape is not None]
    if whole is None or len(shapes) != len(concat.inputs):
        return None
    rest = whole[:axis] + whole[axis + 1 :]
    alike = all(shape[:axis] + shape[axis + 1 :] == rest for shape in shapes)
    return [shape[axis] for shape in shapes] if alike else None


@rule("Concat")
def flatten_concat(node: Node, build: Builder) -> Value | None:
    """Concat(Concat(a, b), c) -> Concat(a, b, c)"""
    parts: list[Value] = []
    for part in node.inputs:
        inner = part.only_made_by("Concat")
        nested = inner is not None and _axis(inner, part) == _axis(node, node.output)
        parts += inner.inputs if inner is not None and nested else [part]
    return build.like(node, parts).output if len(node.inputs) < len(parts) <= _MAX_PARTS else None


@rule("Concat")
def drop_empty_parts(node: Node, build: Builder) -> Value | None:
    lengths = _lengths(node)
    if lengths is None or 0 not in lengths:
        return None
    parts = [part for part, length in zip(node.inputs, lengths, strict=True) if length != 0]
    return build.like(node, parts or node.inputs[:1]).output


@rule("Concat")
def cancel_split(node: Node, _build: Builder) -> Value | None:
    """Concat(*Split(x)) -> x"""
    split = node.inputs[0].made_by("Split")
    if split is None or split.outputs != node.inputs:
        return None
    data = split.inputs[0]
    return data if _axis(split, data) == _axis(node, node.output) else None


@rule("Split")
def cancel_concat(node: Node, _build: Builder) -> list[Value] | None:
    """Split(Concat(a, b)) -> a, b"""
    concat = node.inputs[0].made_by("Concat")
    if concat is None or _axis(concat, concat.output) != _axis(node, concat.output):
        return None
    alike = [value.shape for value in concat.inputs] == [value.shape for value in node.outputs]
    return concat.inputs if alike and _lengths(concat) is not None else None


@rule("Slice")
def pick_part(node: Node, build: Builder) -> Value | None:
    """Slice(Concat(a, b)) -> a, where it cuts out just that."""
    concat = node.inputs[0].made_by("Concat")
    cuts = concat and cuts_of(node)
    if concat is None or not cuts or list(cuts) != [_axis(concat, concat.output)]:
        return None
    key = _spans, concat  # each of thousands of parts may have its Slice
    if key not in build.memo:
        build.memo[key] = _spans(concat)
    total, places = build.memo[key]
    place = places.get(slice_range(total, *next(iter(cuts.values()))))
    return None if place is None else concat.inputs[place]


def _spans(concat: Node) -> tuple[int, dict[range, int]]:
    """The length of the whole, and the place of the part that fills each stretch of it."""
    lengths = dims.static(_lengths(concat)) or ()
    places: dict[range, int] = {}
    for place, (length, end) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
        places.setdefault(range(end - length, end), place)
    return sum(lengths), places
