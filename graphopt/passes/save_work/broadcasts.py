"""Constants in the shape in which a runtime broadcasts them quickly."""

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import LARGE


@rule(*facts.ops_with(Trait.BROADCASTS), since=7, if_faster=True)
def give_constant_full_rank(node: Node, build: Builder) -> Value | None:
    """x[N, C, L, 1] * s -> x * s[1, 1, 1, 1], or else it is computed one element at a time."""
    shape = node.output.shape
    if not shape or len(shape) < 2 or shape[-1] != 1:
        return None
    inputs = [_with_rank(value, len(shape), build) for value in node.inputs]
    return None if inputs == node.inputs else build.like(node, inputs).output


def _with_rank(value: Value, rank: int, build: Builder) -> Value:
    tensor = value.tensor
    if tensor is None or tensor.nbytes >= LARGE or len(tensor.shape) == rank:
        return value
    shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
    return build.constant(tensor.numpy().reshape(shape), name=value.name)
