"""Expands that an elementwise operator would do by itself."""

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes import items
from graphopt.ir.shapes.common import broadcast_shapes, padded
from graphopt.passes.matching import uniform


def _unexpanded(value: Value, build: Builder) -> Value | None:
    if expand := value.made_by("Expand"):
        return expand.inputs[0]
    return build.constant(uniform(value), value.dtype) if value.made_by("ConstantOfShape") else None


@rule(*facts.ops_with(Trait.BROADCASTS), since=8)
def drop_expand(node: Node, build: Builder) -> Value | None:
    """Add(x, Expand(y)) -> Add(x, y), if the result has its shape without the Expand."""
    if len(node.inputs) < 2 or node.output.shape is None:
        return None
    for index, value in enumerate(node.inputs):
        if (small := _unexpanded(value, build)) is not None:
            inputs = [*node.inputs[:index], small, *node.inputs[index + 1 :]]
            if broadcast_shapes(each.shape for each in inputs) == node.output.shape:
                return build.like(node, inputs).output
    return None


@rule(*(op for op in facts.ELEMENTWISE if op not in ("Clip", "PRelu")), since=8)
def sink_expand(node: Node, build: Builder) -> Value | None:
    """f(Expand(x), c) -> Expand(f(x, c)), which does less and may let the Expand go."""
    varying = list(dict.fromkeys(value for value in node.inputs if value.scalar is None))
    expand = varying[0].only_made_by("Expand") if len(varying) == 1 else None
    # An empty Expand would have kept a division by zero from running.
    divides_integers = node.op == "Div" and node.output.dtype not in dtypes.FLOATS
    if expand is None or node.op in ("Identity", "Mod") or divides_integers:
        return None
    inputs = [expand.inputs[0] if value is expand.output else value for value in node.inputs]
    return build.like(expand, [build.like(node, inputs).output, expand.inputs[1]]).output


@rule("Expand")
def merge_expands(node: Node, build: Builder) -> Value | None:
    """Expand(Expand(x, a), b) -> Expand(x, b), if b does the work of both."""
    inner, target = node.inputs[0].made_by("Expand"), items(node.inputs[1])
    if inner is None or target is None or node.output.shape is None:
        return None
    if broadcast_shapes([inner.inputs[0].shape, tuple(target)]) != node.output.shape:
        return None
    return build.like(node, [inner.inputs[0], node.inputs[1]]).output


@rule("Expand")
def fix_expand_target(node: Node, build: Builder) -> Value | None:
    """Expand(x, computed) -> Expand(x, constant), with 1 for a size that stays."""
    source, shape = node.inputs[0].shape, node.output.shape
    if node.inputs[1].tensor is not None or source is None or shape is None:
        return None
    pairs = zip(padded(source, len(shape)), shape, strict=True)
    target = dims.static(1 if old == new else new for old, new in pairs)
    return None if target is None else build.like(node, [node.inputs[0], build.ints(target)]).output


@rule("Expand")
def expand_to_nothing(node: Node, build: Builder) -> Value | None:
    """Expand(x, [0, 1]) -> Slice(x). onnxruntime drops an Expand that makes no axis longer."""
    source, target = node.inputs[0].shape, dims.static(items(node.inputs[1]))
    if source is None or not target or len(target) > len(source) or 0 not in target:
        return None
    pairs = list(enumerate(target, len(source) - len(target)))
    if any(size > 1 and size != source[axis] for axis, size in pairs):
        return None
    axes = [axis for axis, size in pairs if size == 0]
    return build.Slice(node.inputs[0], starts=[0] * len(axes), ends=[0] * len(axes), axes=axes)
