"""The guard behind an Attention reads the cache only if there is a NaN to replace."""

import numpy as np

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule


@rule("Where", since=23)
def read_cache_on_demand(node: Node, build: Builder) -> Value | None:
    """Where(c, f(ReduceSum(cache)), x) -> the same, with an empty cache unless some c is true."""
    condition, fill, result = node.inputs
    way: list[Node] = []
    while step := fill.only_made_by("Gather", "Reshape", "Sub", "ReduceSum"):
        way.append(step)
        fill = step.inputs[0]
    attention = fill.made_by("Attention")
    if attention is None or attention.input(4) is None or attention.outputs[2:3] != [fill]:
        return None
    if not way or not _sums_over_positions(way[-1]):
        return None
    is_needed = build.ReduceMax(condition, keepdims=0)
    end = build.Where(is_needed, build.ints([np.iinfo(np.int64).max]), build.ints([0]))
    new = build.Slice(fill, starts=[0], ends=end, axes=[2])
    for step in reversed(way):
        new = build.like(step, [new if each is fill else each for each in step.inputs]).output
        fill = step.output
    return build.like(node, [condition, new, result]).output


def _sums_over_positions(node: Node) -> bool:
    return node.op == "ReduceSum" and facts.ints(node, "axes") == (2,)
