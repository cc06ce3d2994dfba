"""Activations that an exporter has spelled out."""

import math
from collections.abc import Mapping

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.affine import is_far_shift, is_far_term
from graphopt.passes.formulas import Match, Op, Variable
from graphopt.passes.matching import closely_follows
from graphopt.passes.scalars import (
    lines,
    multiple_of,
    near,
    other_operand,
    scalar_step,
    scaled_by,
    unscaled,
)


def _has_swish_slope(node: Node) -> bool:
    alpha, beta, dtype = (
        node.attrs.get("alpha", 0.2),
        node.attrs.get("beta", 0.5),
        node.output.dtype,
    )
    return near(alpha, 1 / 6, dtype) and near(beta, 0.5, dtype)


x = Variable()
erf = Op("Erf", x / math.sqrt(2))
tanh = Op("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x**3 | x * (1 + 0.044715 * x**2)))
GELU = x * 0.5 * (1 + (erf | tanh))
gate = Op("HardSigmoid", x, where=_has_swish_slope)
HARD_SWISH = x * gate
MISH = x * Op("Tanh", Op("Softplus", x))


def _match_gelu(node: Node | None) -> Match | None:
    return GELU.match(node) if node and closely_follows(node, "Erf", "Tanh") else None


@rule("Mul", since=20)
def fuse_gelu(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    found = _match_gelu(node)
    if found is None or not _may_become("Gelu", node, build):
        return None
    gelu = build.Gelu(found.value(x), approximate="tanh" if tanh in found.parts else None)
    return scaled_by(build, node.output, gelu, found.scale)


@rule("Clip", since=7)
def fuse_hard_sigmoid(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """Clip(x * a + b, 0, h) -> HardSigmoid(x) * h, where h is 1 or joins a later factor."""
    low, high = facts.number(node, "min", -math.inf), facts.number(node, "max", math.inf)
    if low != 0 or not 0 < (high or 0) < 2**16 or not _may_become("HardSigmoid", node, build):
        return None
    chain = lines(node.inputs[0])
    own = next((i for i, line in enumerate(chain) if line.source.only_user is None), len(chain) - 1)
    source, scale, shift = chain[own]
    if own == 0 or source.dtype != node.output.dtype or not 2**-40 < abs(scale) < 2**40:
        return None
    if is_far_shift(shift, scale, source.dtype) or is_far_term(shift, source.dtype):
        return None
    step = build.HardSigmoid(source, alpha=scale / high, beta=shift / high)
    user = node.output.only_user
    if high == 1 or scalar_step(user) is not None:
        return scaled_by(build, node.output, step, high)
    gated = other_operand(user, node.output)
    if user is None or user.op != "Mul" or user.graph is not node.graph or gated is None:
        return None
    build.position = user.position
    return scaled_by(build, user.output, build.Mul(gated, step), high)


@rule("Mul", since=14)
def fuse_hard_swish(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    found = HARD_SWISH.match(node) if closely_follows(node, "HardSigmoid") else None
    if found is None or not _may_become("HardSwish", node, build):
        return None
    if found.value(gate).only_user is None:
        return None
    return scaled_by(build, node.output, build.HardSwish(found.value(x)), found.scale)


@rule("Mul", since=18)
def fuse_mish(node: Node, build: Builder) -> Value | None:
    found = MISH.match_exactly(node) if closely_follows(node, "Tanh") else None
    if found is None or not _may_become("Mish", node, build):
        return None
    mish = build.Mish(found.value(x))
    return build.if_fewer(node.output, mish) if mish.dtype == node.output.dtype else None


@rule("Max", since=8)
def fuse_leaky_relu(node: Node, build: Builder) -> Value | None:
    """Max(x, x * a) -> LeakyRelu(x, a), for 0 < a < 1"""
    if len(node.inputs) != 2 or not _may_become("LeakyRelu", node, build):
        return None
    for source, leak in (node.inputs, node.inputs[::-1]):
        slope = multiple_of(leak, source)
        if slope is not None and 0 < slope < 1:
            return build.if_fewer(node.output, build.LeakyRelu(source, alpha=slope))
    return None


def _may_become(op: str, node: Node, build: Builder) -> bool:
    result = node.output
    runs = result.dtype in dtypes.FLOATS and build.target.has_kernel(op, result.dtype)
    return runs and not rounding_matters(result, build)


def ends_gelu(value: Value) -> bool:
    """Whether it is the last step of a spelled-out Gelu."""
    return _match_gelu(unscaled(value)[0].made_by("Mul")) is not None
