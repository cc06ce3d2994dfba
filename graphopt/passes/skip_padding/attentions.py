"""An attention under a mask, whether it is one node or spelled out."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from graphopt.analysis.rows import rows_behind
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.passes.fuse.attention_masks import can_be_added, scale_and_mask
from graphopt.passes.fuse.attention_pattern import Step, find_attention
from graphopt.passes.scalars import scalar_step

_PLAIN = {"scale", "q_num_heads", "kv_num_heads"}  # a causal one hides more than its mask says


@dataclass(eq=False)
class Attention:
    """The batch is the first axis of each operand, and of the result."""

    nodes: list[Node]  # in order; the last one gives the result
    query: Value
    key: Value
    value: Value
    masks: list[Value]  # all that is added to the scores, or replaces some
    scale: float
    steps: list[Step] | None = None  # from the scores to the softmax, if it is spelled out

    @property
    def result(self) -> Value:
        return self.nodes[-1].output

    @property
    def token_axis(self) -> int:
        """Of the queries, the values and the result."""
        return 1 if self.query.rank == 3 else 2

    @property
    def key_axis(self) -> int:
        return self.token_axis if self.steps is None else 3

    @property
    def mask_sources(self) -> list[Value]:
        """What `added_mask` is made of. An Expand may take its sizes from the queries."""
        is_whole = self.steps is None or [step.node.op for step in self.steps][-1:] == ["Add"]
        return [self.masks[0].behind("Expand")] if is_whole and len(self.masks) == 1 else self.masks

    @property
    def mask_key(self) -> Hashable:
        """Attentions with equal keys add the same mask."""
        operands = (
            (step.node.op, *(None if v is step.scores else v for v in step.node.inputs))
            for step in self.steps or ()
        )
        return *self.mask_sources, *operands

    def added_mask(self, build: Builder) -> Value:
        """It broadcasts to [batch, heads, queries, keys]."""
        mask = self.masks[0] if self.steps is None else scale_and_mask(build, self.steps, 1)[1]
        assert mask is not None
        mask = mask.behind("Expand")
        if mask.dtype == dtypes.BOOL:
            return build.Where(mask, np.float32(0), np.float32(-np.inf))
        return mask

    @property
    def depth(self) -> float:
        """How far the mask seems to lower a score. No proof rests on this."""
        if self.steps is None and self.masks[0].dtype == dtypes.BOOL:
            return math.inf
        floats = (
            each for each in upstream(self.masks, _moves_numbers) if each.dtype in dtypes.FLOATS
        )
        return float(max((abs(each.scalar or 0) for each in floats), default=0))


def find_attentions(graph: Graph, opset: int) -> Iterator[Attention]:
    for node in graph.nodes:
        if node.suspect or node.op not in ("Attention", "MatMul"):
            continue
        found = _fused(node) if node.op == "Attention" else _spelled_out(node, opset)
        if found and found.masks and all(each.shape is not None for each in found.masks):
            yield found


def upstream(values: Iterable[Value], passes: Callable[[Node], bool]) -> set[Value]:
    """These values and those that they are computed from, through the nodes that pass."""
    reached = list(values)
    seen = set(reached)
    for value in reached:
        if value.producer is not None and passes(value.producer):
            fresh = set(value.producer.reads()) - seen - {ABSENT}
            reached += fresh
            seen |= fresh
    return seen


def inputs_behind(values: Iterable[Value]) -> set[Value]:
    """The model's inputs whose numbers go into these values, with no layer in between."""
    return {each for each in upstream(values, _moves_numbers) if each in each.graph.inputs}


def _moves_numbers(node: Node) -> bool:
    return node.op not in ("Shape", "Size") and not facts.has(node, facts.Trait.LAYER)


def _fused(node: Node) -> Attention | None:
    if len(node.inputs) != 4 or len(node.outputs) != 1 or node.attrs.get("is_causal"):
        return None
    query, key, value, mask = node.inputs
    if not node.attrs.keys() - {"is_causal"} <= _PLAIN or not query.shape:
        return None
    # The default scale is at most 1.
    return Attention([node], query, key, value, [mask], node.attrs.get("scale", 1.0))


def _spelled_out(last: Node, opset: int) -> Attention | None:
    found = find_attention(last) if last.output.rank == 4 else None
    if found is None or found.heads or not found.steps or not can_be_added(found.steps):
        return None
    first = found.steps[0].scores.producer
    if first is None or first.op != "MatMul":
        return None
    between = upstream([found.second.left], lambda node: node.position > first.position)
    nodes = [first]
    for node in nodes:
        nodes += [each for each in node.output.uses if each.output in between and each not in nodes]
    softmax = next(node for node in nodes if node.op == "Softmax")
    if rows_behind(softmax, 2, opset) is None:  # before opset 13 it may span the queries
        return None
    scale, masks = 1.0, []
    for step in found.steps:
        if step.node.op in ("Mul", "Div") and (line := scalar_step(step.node)):
            scale *= line.scale
        else:
            masks += [each for each in step.node.inputs if each is not step.scores]
    query, key = first.inputs
    return Attention([*nodes, last], query, key, last.inputs[1], masks, scale, found.steps)
