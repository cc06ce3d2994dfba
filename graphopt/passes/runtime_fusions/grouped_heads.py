"""Heads that share their keys read the cache once, not once each."""

from collections.abc import Sequence

from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import SlowCase


@rule("Attention", since=23)
def stack_grouped_heads(node: Node, build: Builder) -> Sequence[Value] | None:
    """For one new token, the queries of each group become the rows of a single head.

    Several tokens keep their heads, which gain nothing by it and are what threads divide.
    """
    query, mask, past = node.inputs[0], node.input(3), node.input(4)
    if past is None or not query.rank == past.rank == 4 or not node.attrs.keys() <= {"scale"}:
        return None
    heads, width, groups = *(query.shape or ())[1::2], (past.shape or ())[1]
    if not (isinstance(heads, int) and isinstance(groups, int) and isinstance(width, int)):
        return None
    if not 0 < groups < heads or heads % groups or len(node.outputs) != 3:
        return None
    if mask is not None and (mask.rank != 4 or (mask.shape or ())[1] != 1):
        return None
    rows = mask or query  # all layers share the mask, and so what is computed from it
    if dims.differ((rows.shape or ())[2], 1) or not build.target.loses(SlowCase.GROUPED_HEADS):
        return None
    is_step = build.Equal(build.Shape(rows, start=2, end=3), build.ints([1]))

    def in_a_step(then: list[int], otherwise: list[int]) -> Value:
        return build.Where(is_step, build.ints(then), build.ints(otherwise))

    stacked = build.Reshape(query, in_a_step([0, groups, -1, width], [0, heads, -1, width]))
    mask = mask and build.Tile(mask, in_a_step([1, 1, heads // groups, 1], [1, 1, 1, 1]))
    made = build.like(node, [stacked, *node.inputs[1:3], mask, *node.inputs[4:]])
    return [build.Reshape(made.output, shape=[0, heads, -1, 0]), *made.outputs[1:]]
