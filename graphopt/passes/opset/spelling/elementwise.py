"""Operators that work on each element alone."""

import math

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset.spelling.parts import type_of, widened
from graphopt.passes.opset.steps import attribute


def cast_like(node: Node, build: Builder) -> list[Value]:
    data, example = node.inputs
    return [build.Cast(data, to=type_of(example), **node.attrs)]


def gelu(node: Node, build: Builder) -> list[Value]:
    """In the order of exporters, which runtimes make one kernel of."""
    x = widened(build, node.inputs[0])

    def number(given: float) -> Value:
        return build.constant(given, x.dtype)

    if attribute(node, "approximate") == "tanh":
        cubic = build.Add(x, build.Mul(build.Pow(x, number(3)), number(0.044715)))
        step = build.Tanh(build.Mul(cubic, number(math.sqrt(2 / math.pi))))
    else:
        step = build.Erf(build.Div(x, number(math.sqrt(2))))
    result = build.Mul(build.Mul(x, number(0.5)), build.Add(step, number(1)))
    return [build.cast(result, node.inputs[0].dtype)]
