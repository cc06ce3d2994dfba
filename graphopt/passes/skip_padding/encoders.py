"""Finds an encoder whose padding can be skipped."""

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.shapes import Analysis
from graphopt.passes.skip_padding.attentions import (
    Attention,
    find_attentions,
    inputs_behind,
    upstream,
)
from graphopt.passes.skip_padding.reach import Reach, is_projection
from graphopt.passes.skip_padding.scores import hiding_gap

_FIRST_OPSET = 11  # with GatherND, CumSum and Range
# In a smaller encoder, a single short text would feel the nodes that are added.
LEAST_WEIGHTS = 3_000_000
_AFTER_PROJECTION = (*facts.VIEWS, "Add", "Transpose", "Split", "Slice", "Gather")


class Encoder(NamedTuple):
    reach: Reach
    gaps: dict[Attention, float]  # how far below another a key must be, to be hidden
    alike: list[Value]  # inputs that the proof takes to have one shape


def find_encoders(rewriter: Rewriter, ignored: str | None) -> Iterator[Encoder]:
    """Whoever stops early must refresh the shapes, as they may rest on `alike`."""
    model = rewriter.model
    graph = model.graph
    if model.opset < _FIRST_OPSET or not any(n.op in ("Attention", "Softmax") for n in graph.nodes):
        return
    model.sort()
    attentions = list(find_attentions(graph, model.opset))
    by_node = {node: attention for attention in attentions for node in attention.nodes}
    mask = next((value for value in graph.inputs if value.name == ignored), None)
    later: set[Value] = set()  # than the start of an encoder that has been looked at
    for attention in attentions:
        start = None if attention.value in later else _tokens_behind(attention)
        if start is None or 1 in (start.shape or ())[:2]:
            continue
        masks = inputs_behind(attention.masks)
        if not masks:  # as a causal mask, which hides no token from itself
            continue
        later |= _downstream(start)
        reach, alike = Reach(start, by_node, masks, model.opset), []
        is_proved = reach.is_proved(mask)
        if reach.stopped_at_view and (alike := _declared_alike(masks)):
            Analysis(model, rewriter.analysis.trust_dim_names).run_assuming(alike)
            reach = Reach(start, by_node, masks, model.opset)
            is_proved = reach.is_proved(mask)
        if is_proved and (mask is not None or _weights(reach) >= LEAST_WEIGHTS):
            gaps = {each: gap for each in reach.masking if (gap := hiding_gap(each))}
            if len(gaps) == len(reach.masking):
                yield Encoder(reach, gaps, alike)
        if alike:
            rewriter.refresh()


def _tokens_behind(attention: Attention) -> Value | None:
    """What its values are a projection of."""
    values = upstream([attention.value], lambda node: node.op in _AFTER_PROJECTION)
    layers = [v.producer for v in values if v.producer and facts.has(v.producer, Trait.LAYER)]
    return layers[0].inputs[0] if len(layers) == 1 and is_projection(layers[0]) else None


def _downstream(start: Value) -> set[Value]:
    reached = {start}
    for node in start.graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _declared_alike(masks: set[Value]) -> list[Value]:
    """The inputs that are declared with the sizes of the one mask. Exporters mix their sizes."""

    def sizes(value: Value) -> list[str | int]:
        declared = value.declared.type.tensor_type.shape.dim if value.declared else ()
        return [dim.dim_param or dim.dim_value for dim in declared]

    mask, *others = masks
    if others or mask.rank != 2:
        return []
    return [each for each in mask.graph.inputs if each.rank == 2 and sizes(each) == sizes(mask)]


def _weights(reach: Reach) -> int:
    weights = (node.inputs[1].tensor for node in reach.packed if is_projection(node))
    return sum(weight.size for weight in weights if weight is not None)
