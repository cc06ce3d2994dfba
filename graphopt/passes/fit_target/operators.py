"""Spells out the operators that a runtime lacks."""

from collections.abc import Sequence

from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.opset.spelling import SPELLED, spell_out
from graphopt.passes.opset.steps import Unconvertible


# The products that follow a quantizer have no other spelling, so its own would only be slower.
@rule(*(op for op in SPELLED if facts.Trait.QUANTIZES not in facts.traits(op)))
def spell_out_missing(node: Node, build: Builder) -> Sequence[Value] | None:
    try:
        return spell_out(node, build)
    except Unconvertible:
        return None  # the remarks name what is left


@rule("And", "Or", "Xor", since=7)
def logic_by_arithmetic(node: Node, build: Builder) -> Value:
    a, b = (build.Cast(value, to=dtypes.FLOAT) for value in node.inputs)
    if node.op == "Xor":
        result = build.Abs(build.Sub(a, b))
    else:
        result = build.Mul(a, b) if node.op == "And" else build.Add(a, b)
    return build.Greater(result, build.constant(0, dtypes.FLOAT))


@rule("Mean", since=8)
def mean_by_sum(node: Node, build: Builder) -> Value | None:
    if node.output.dtype not in dtypes.FLOATS:
        return None
    return build.Div(build.Sum(*node.inputs), build.constant(len(node.inputs), node.output.dtype))


@rule("IsNaN", since=11)
def nan_by_comparison(node: Node, build: Builder) -> Value | None:
    x = node.inputs[0]
    return build.Not(build.Equal(x, x)) if x.dtype in dtypes.FLOATS else None
