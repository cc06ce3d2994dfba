"""Keeps the runtime from a fusion that costs it time."""

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import SlowCase


@rule("Add", since=8)
def keep_residual_apart(node: Node, build: Builder) -> Value | None:
    """LayerNormalization(a + b) -> LayerNormalization(Sum(a, b)), which stays two kernels."""
    total = node.output
    if not build.target.loses(SlowCase.NORMALIZATION_OF_SUM) or total.dtype != dtypes.FLOAT:
        return None
    is_residual = all(value.rank == 3 and value.tensor is None for value in node.inputs)
    is_normalized = any(
        user.op == "LayerNormalization" and user.inputs[0] is total for user in total.uses
    )
    return build.Sum(*node.inputs) if is_residual and is_normalized else None
