"""Small powers as products."""

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import Fusion
from graphopt.passes.matching import same_shape

_LARGEST = 16  # each product rounds once more


@rule("Pow", since=7, if_faster=True)
def multiply_out_power(node: Node, build: Builder) -> Value | None:
    """Pow(x, 4) -> (x * x) * (x * x), and Pow(x, -1) -> Reciprocal(x)"""
    x, exponent = node.inputs[0], node.inputs[1].scalar
    if x.dtype not in (dtypes.FLOAT, dtypes.DOUBLE) or not same_shape(x, node.output):
        return None
    if exponent not in range(-_LARGEST, _LARGEST + 1) or exponent in (0, 1):
        return None
    if _is_fused_later(node, exponent, build):
        return None
    if exponent != 2 and rounding_matters(node.output, build):
        return None
    # With the reciprocal first, no step overflows unless the result does.
    return _power(build, x if exponent > 0 else build.Reciprocal(x), abs(int(exponent)))


def _is_fused_later(power: Node, exponent: int, build: Builder) -> bool:
    """A runtime knows a variance by its Pow, and a Gelu by its cube."""
    users = {user.op for user in power.output.uses}
    if exponent == 2:
        return "ReduceMean" in users and build.target.fuses(Fusion.NORMALIZATION)
    return exponent == 3 and "Mul" in users and build.target.fuses(Fusion.GELU)


def _power(build: Builder, x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    half = _power(build, x, exponent // 2)
    square = build.Mul(half, half)
    return build.Mul(square, x) if exponent % 2 else square
