"""Activations that an exporter has spelled out."""

import math
from collections.abc import Mapping

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.fuse.scalars import (
    FUSED_TYPES,
    lines,
    multiple_of,
    near,
    other_operand,
    power_of,
    scalar_step,
    scaled_by,
    unscaled,
)
from graphopt.passes.matching import either_order

_TANH_SLOPE, _TANH_CUBE = math.sqrt(2 / math.pi), 0.044715


def match_gelu(node: Node | None) -> tuple[Value, str, float] | None:
    """(x, the approximation, k) for a Mul that gives k * Gelu(x)."""
    for linear, gate in either_order(node if node is not None and node.op == "Mul" else None):
        curve, height, lift = lines(gate)[-1]
        sigmoid = curve.made_by("Erf", "Tanh")
        if sigmoid is None or not near(lift, height, gate.dtype):
            continue
        for x, factor, shift in lines(linear):
            is_curve = _is_erf_argument if sigmoid.op == "Erf" else _is_tanh_argument
            if shift == 0 and is_curve(sigmoid.inputs[0], x):
                return x, "none" if sigmoid.op == "Erf" else "tanh", 2 * factor * height
    return None


def _is_erf_argument(value: Value, x: Value) -> bool:
    return near(multiple_of(value, x) or 0, math.sqrt(0.5), value.dtype)


def _is_tanh_argument(value: Value, x: Value) -> bool:
    """sqrt(2 / pi) * (x + 0.044715 * x ** 3), with or without x factored out."""
    terms = _polynomial(value, x)
    wanted = {1: _TANH_SLOPE, 3: _TANH_SLOPE * _TANH_CUBE}
    return terms.keys() == wanted.keys() and all(
        near(terms[n], wanted[n], value.dtype) for n in wanted
    )


def _polynomial(value: Value, x: Value, depth: int = 2) -> dict[float, float]:
    """The factor of each power of x; empty if the value is no such sum."""
    if (power := power_of(value, x)) is not None:
        return {power[1]: power[0]}
    base, scale, shift = lines(value)[-1]
    terms: dict[float, float] = {}
    if (power := power_of(base, x)) is not None:
        terms = {power[1]: power[0]}
    elif depth and (node := base.made_by("Add", "Mul")):
        a, b = (_polynomial(each, x, depth - 1) for each in node.inputs)
        products = [(m + n, a[m] * b[n]) for m in a for n in b]
        for n, factor in [*a.items(), *b.items()] if a and b and node.op == "Add" else products:
            terms[n] = terms.get(n, 0) + factor
    scaled = {n: factor * scale for n, factor in terms.items()}
    return scaled | {0: scaled.get(0, 0) + shift} if terms and shift else scaled


@rule("Mul", since=20)
def fuse_gelu(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """x * (1 + erf(x / sqrt(2))) / 2 -> Gelu(x), and so for the form with tanh."""
    found = match_gelu(node) if node.output.dtype in FUSED_TYPES else None
    if found is None:
        return None
    x, approximate, factor = found
    gelu = build.Gelu(x, approximate=None if approximate == "none" else approximate)
    return scaled_by(build, node.output, gelu, factor)


@rule("Clip", since=7)
def fuse_hard_sigmoid(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """Clip(x * a + b, 0, h) -> HardSigmoid(x) * h, where h is 1 or joins a later factor."""
    low, high = facts.number(node, "min", -math.inf), facts.number(node, "max", math.inf)
    if node.output.dtype not in FUSED_TYPES or low != 0 or high is None or not 0 < high < 2**16:
        return None
    chain = lines(node.inputs[0])
    own = next((i for i, line in enumerate(chain) if line.source.only_user is None), len(chain) - 1)
    x, scale, shift = chain[own]
    if own == 0 or x.dtype != node.output.dtype or not 2**-40 < abs(scale) < 2**40:
        return None
    gate = build.HardSigmoid(x, alpha=scale / high, beta=shift / high)
    user = node.output.only_user
    if high == 1 or scalar_step(user) is not None:
        return scaled_by(build, node.output, gate, high)
    gated = other_operand(user, node.output)
    if user is None or user.op != "Mul" or user.graph is not node.graph or gated is None:
        return None
    build.position = user.position
    return scaled_by(build, user.output, build.Mul(gated, gate), high)


@rule("Mul", since=14)
def fuse_hard_swish(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """x * HardSigmoid(x, 1/6, 1/2) -> HardSwish(x)"""
    for linear, other in either_order(node):
        gate = other.only_made_by("HardSigmoid")
        factor = None if gate is None else multiple_of(linear, gate.inputs[0])
        if gate is None or factor is None or other.dtype not in FUSED_TYPES:
            continue
        alpha, beta = gate.attrs.get("alpha", 0.2), gate.attrs.get("beta", 0.5)
        if near(alpha, 1 / 6, other.dtype) and near(beta, 0.5, other.dtype):
            return scaled_by(build, node.output, build.HardSwish(gate.inputs[0]), factor)
    return None


@rule("Mul", since=18)
def fuse_mish(node: Node, build: Builder) -> Value | None:
    """x * tanh(softplus(x)) -> Mish(x)"""
    for x, other in either_order(node):
        tanh = other.only_made_by("Tanh")
        softplus = tanh and tanh.inputs[0].only_made_by("Softplus")
        if softplus is not None and softplus.inputs[0] is x and x.dtype in FUSED_TYPES:
            return build.Mish(x)
    return None


@rule("Max", since=8)
def fuse_leaky_relu(node: Node, build: Builder) -> Value | None:
    """Max(x, x * a) -> LeakyRelu(x, a), for 0 < a < 1"""
    if len(node.inputs) != 2 or node.output.dtype not in FUSED_TYPES:
        return None
    for x, leak in (node.inputs, node.inputs[::-1]):
        slope = multiple_of(leak, x)
        if slope is not None and 0 < slope < 1:
            return build.if_fewer(node.output, build.LeakyRelu(x, alpha=slope))
    return None


def ends_gelu(value: Value) -> bool:
    """Whether it is the last step of a spelled-out Gelu, which onnxruntime fuses by itself."""
    product = unscaled(value)[0].made_by("Mul")
    return match_gelu(product) is not None
