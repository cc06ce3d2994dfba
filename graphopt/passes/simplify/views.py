"""Reshape, Flatten, Squeeze and Unsqueeze: runs of them, and targets that are computed."""

import math

from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import argument_items
from graphopt.ir.target import Quirk
from graphopt.passes.reshaping import is_view, reshaped, viewed

_LONGEST_RUN = 4  # of views that could not be merged two at a time


@rule(*facts.VIEWS, "Transpose")
def merge_views(node: Node, build: Builder) -> Value | None:
    """view(view(x)) -> one view of x"""
    if node.op == "Identity" or not is_view(node):
        return None
    sources: list[Value] = []
    source = viewed(node.inputs[0])
    while source is not None and len(sources) < _LONGEST_RUN:
        sources.append(source)
        source = viewed(source)
    for source in reversed(sources):
        if (merged := reshaped(build, source, node.output.shape)) is not None:
            return merged
    return None


@rule("Reshape", since=5)
def skip_view_before_reshape(node: Node, build: Builder) -> Value | None:
    """Reshape(view(x), target) -> Reshape(x, target), if the target copies no size that differs."""
    data, target = node.inputs[0], argument_items(node, "shape")
    source = viewed(data)
    if source is None or target is None:
        return None
    if node.attrs.get("allowzero") and not all(dims.at_least(size, 0) for size in target):
        # A -1 beside an empty size is resolved from the input's other sizes.
        if not all(map(dims.positive, data.shape or [0])):
            return None
    elif not node.attrs.get("allowzero"):
        for axis in (axis for axis, size in enumerate(target) if not dims.differ(size, 0)):
            if data.shape is None or source.shape is None:
                return None
            if data.shape[axis : axis + 1] != source.shape[axis : axis + 1]:
                return None
    return build.like(node, [source, node.inputs[1]]).output


@rule("Reshape", since=5)
def fix_reshape_target(node: Node, build: Builder) -> Value | None:
    """Reshape(x, computed) -> Reshape(x, constant), with 0 for a size that stays."""
    data, computed = node.inputs
    if computed.tensor is not None:
        return None
    if (fixed := reshaped(build, data, node.output.shape)) is not None:
        return fixed
    target = argument_items(node, "shape")
    if target is None or data.shape is None or node.attrs.get("allowzero"):
        return None
    # A -1 that was there fails on the same inputs as before.
    entries = [
        0 if not isinstance(size, int) and data.shape[axis : axis + 1] == (size,) else size
        for axis, size in enumerate(target)
    ]
    constant = dims.static(entries)
    return None if constant is None else build.like(node, shape=constant).output


@rule("Reshape", since=14)
def resolve_empty_target(node: Node, build: Builder) -> Value | None:
    """Reshape(x, [-1, 0], allowzero) finds its -1 from the sizes on both sides that are not 0."""
    if not build.target.has(Quirk.REFUSES_CONSTANT_EMPTY_RESHAPE):
        return None
    target = facts.ints(node, "shape") if node.attrs.get("allowzero") else None
    if not target or 0 not in target or target.count(-1) != 1:
        return None
    sizes = build.Max(build.Shape(node.inputs[0]), build.ints([1]))
    given = build.ints([math.prod(size for size in target if size > 0)])
    found = build.Div(build.ReduceProd(sizes), given)
    parts = [found if size == -1 else build.ints([size]) for size in target]
    return build.like(node, [node.inputs[0], build.Concat(*parts, axis=0)]).output


@rule("Expand")
def expand_to_view(node: Node, build: Builder) -> Value | None:
    """An Expand that only adds axes of size 1 is an Unsqueeze."""
    source, shape = node.inputs[0].shape, node.output.shape
    if source is None or shape is None or shape != (1,) * (len(shape) - len(source)) + source:
        return None
    return reshaped(build, node.inputs[0], shape)


@rule(*facts.VIEWS)
def lift_view(node: Node, build: Builder) -> Value | None:
    """view(f(view(x))) -> f(x), for an elementwise f, if the second view undoes the first."""
    inner = node.inputs[0].only_made_by(*facts.ELEMENTWISE)
    if inner is None or node.output.shape is None or any(v.shape for v in inner.inputs[1:]):
        return None
    source = viewed(inner.inputs[0])
    if source is None or source.shape != node.output.shape or inner.output.shape is None:
        return None
    return build.like(inner, [source, *inner.inputs[1:]]).output
