"""Transposes that meet each other. Moving them to where they do is `variable-format`'s work."""

from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.facts import permutation
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.reshaping import viewed


@rule("Transpose")
def drop_identity_transpose(node: Node, _build: Builder) -> Value | None:
    perm = permutation(node)
    return node.inputs[0] if perm is not None and list(perm) == sorted(perm) else None


@rule("Transpose")
def merge_transposes(node: Node, build: Builder) -> Value | None:
    """Transpose(Transpose(x, p), q) -> Transpose(x, p[q])"""
    inner = node.inputs[0].made_by("Transpose")
    if inner is None:
        return None
    first, second = permutation(inner), permutation(node)
    if first is None or second is None:
        return None
    return build.Transpose(inner.inputs[0], perm=[first[axis] for axis in second])


@rule(*facts.VIEWS)
def merge_transpose_between_views(node: Node, build: Builder) -> Value | None:
    """view(Transpose(view(x))) -> Transpose(x), if the views only join axes and part them again."""
    middle = node.inputs[0].only_made_by("Transpose")
    if middle is None or node.output.shape is None:
        return None
    source = viewed(middle.inputs[0]) or middle.inputs[0]
    joined, perm = middle.inputs[0].shape, permutation(middle)
    if source.shape is None or joined is None or perm is None:
        return None
    groups = _joined_axes(source.shape, joined)
    if groups is None:
        return None
    order = [axis for index in perm for axis in groups[index]]
    ones = [axis for axis, size in enumerate(source.shape) if size == 1]
    if len(node.output.shape) != len(source.shape) or node.output.shape.count(1) != len(ones):
        return None
    merged = [(ones if size == 1 else order).pop(0) for size in node.output.shape]
    if tuple(source.shape[axis] for axis in merged) != node.output.shape:
        return None
    return build.Transpose(source, perm=merged)


def _joined_axes(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each axis of `coarse`, the run of axes of `fine` that it joins, leaving out size 1."""
    axes = [axis for axis, size in enumerate(fine) if size != 1]
    groups: list[list[int]] = []
    for size in coarse:
        group: list[int] = []
        while dims.volume(fine[axis] for axis in group) != size:
            if not axes:
                return None
            group.append(axes.pop(0))
        groups.append(group)
    return None if axes else groups
