"""Chains of arithmetic, logic and clipping."""

import math

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import Quirk
from graphopt.passes.affine import AFFINE_OPS, Affine, as_affine, composes, narrowed
from graphopt.passes.matching import either_order, fits_into, sign_of_zero_matters, uniform

_ARITHMETIC = [op for op in AFFINE_OPS if op != "BatchNormalization"]
_OPPOSITES = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}


@rule(*_ARITHMETIC)
def merge_constants(node: Node, build: Builder) -> Value | None:
    """(x * a + b) * c + d -> x * e + f, and so for any run that gets shorter."""
    if node.output.dtype not in (dtypes.FLOAT, dtypes.DOUBLE):
        return None
    if not any(value.only_made_by(*_ARITHMETIC) for value in node.inputs):
        return None
    total = as_affine(node)
    rounding = [] if total is None or total.is_exact else [node.op]
    for length in (2, 3):
        earlier = None if total is None else total.source.only_made_by(*_ARITHMETIC)
        step = as_affine(earlier)
        if total is None or earlier is None or step is None or not composes(step, total):
            return None
        total = total.after(step)
        rounding += [] if step.is_exact else [earlier.op]
        if total.scales + total.shifts < length:
            # One rounding stays what it is, unless a quotient becomes a product.
            exact = len(rounding) <= 1 and "Div" not in rounding
            allowed = exact or not rounding_matters(node.output, build)
            return _build_affine(build, total) if allowed else None
    return None


def _build_affine(build: Builder, total: Affine) -> Value | None:
    result = total.source
    steps = [("Mul", total.scale)] * total.scales + [("Add", total.shift)] * total.shifts
    if not fits_into(total.shape, result.shape):
        steps = [(op, np.broadcast_to(c, total.shape)) for op, c in steps or [("Mul", total.scale)]]
    for op, constant in steps:
        numbers = narrowed(constant, result.dtype)
        if numbers is None:
            return None
        result = build.node(op, [result, numbers]).output
    return result


@rule("Add", "Sub")
def absorb_negation(node: Node, build: Builder) -> Value | None:
    """a + -b -> a - b, and a - -b -> a + b"""
    for a, b in either_order(node):
        if negation := b.only_made_by("Neg"):
            return build.node("Sub" if node.op == "Add" else "Add", [a, negation.inputs[0]]).output
    return None


@rule("Where")
def swap_where(node: Node, build: Builder) -> Value | None:
    """Where(Not(c), a, b) -> Where(c, b, a)"""
    condition, a, b = node.inputs
    negation = condition.made_by("Not")
    lopsided = a.dtype in dtypes.FLOATS and build.target.has(Quirk.WHERE_LOSES_SIGN_OF_ZERO)
    if negation is None or (lopsided and sign_of_zero_matters(node.output)):
        return None
    return build.like(node, [negation.inputs[0], b, a]).output


@rule("Not", since=12)
def invert_comparison(node: Node, build: Builder) -> Value | None:
    """Not(a < b) -> a >= b, for integers: NaN fails both."""
    inner = node.inputs[0].only_made_by(*_OPPOSITES)
    if inner is None or inner.inputs[0].dtype not in dtypes.INDICES:
        return None
    return build.node(_OPPOSITES[inner.op], inner.inputs).output


@rule("Equal")
def drop_comparison_with_truth(node: Node, build: Builder) -> Value | None:
    """b == true -> b, and b == false -> Not(b)"""
    for flag, other in either_order(node):
        truth = uniform(other) if flag.dtype == dtypes.BOOL else None
        if truth is not None and fits_into(other.shape, flag.shape):
            return flag if truth else build.Not(flag)
    return None


def clip_bounds(node: Node | None) -> tuple[float, float] | None:
    """The constant range of a Clip or Relu. An omitted bound is the type's last finite number."""
    if node is None or node.output.dtype not in (dtypes.FLOAT, dtypes.DOUBLE):
        return None
    if node.op == "Relu":
        return 0.0, math.inf
    largest = float(np.finfo(dtypes.NATIVE[node.output.dtype]).max)
    low, high = facts.number(node, "min", -largest), facts.number(node, "max", largest)
    return (low, high) if low is not None and high is not None and low <= high else None


@rule("Clip", "Relu")
def merge_clips(node: Node, build: Builder) -> Value | None:
    """Clip(Clip(x)) -> Clip(x)"""
    inner = node.inputs[0].only_made_by("Clip", "Relu")
    first, second = clip_bounds(inner), clip_bounds(node)
    if inner is None or first is None or second is None:
        return None
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    return build.Clip(inner.inputs[0], min=low, max=high)
