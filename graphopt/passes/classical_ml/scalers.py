"""A Scaler that no model could take in."""

from graphopt.analysis.columns import SCALER, steps_of
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule


@rule(SCALER, since=7, if_faster=True)
def spell_out_scaler(node: Node, build: Builder) -> Value | None:
    """Scaler(x) -> (x - offset) * scale, which gives the same bits"""
    data, steps = steps_of(node)
    if not steps:
        return None
    offset, scale = (step.numbers.copy() for step in steps)
    return build.Mul(build.Sub(data, offset), scale)
