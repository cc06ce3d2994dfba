"""Sees through the scalar arithmetic and casts with which each exporter spells a formula."""

import math
from typing import NamedTuple

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.affine import AFFINE_OPS, as_affine, is_far_shift
from graphopt.passes.matching import either_order

_LONGEST_CHAIN = 5


class Line(NamedTuple):
    """source * scale + shift"""

    source: Value
    scale: float
    shift: float


def near(number: float, wanted: float, dtype: int) -> bool:
    """Equal up to the rounding of a constant in this type."""
    return math.isclose(number, wanted, rel_tol=1e-3 if dtype == dtypes.FLOAT16 else 2e-6)


def scalar_step(node: Node | None) -> Line | None:
    """For a node that scales or shifts by a scalar, or casts between floats, and keeps the rank."""
    if node is None or node.op == "BatchNormalization":
        return None
    if node.op == "Cast":
        floats = node.inputs[0].dtype in dtypes.FLOATS and node.output.dtype in dtypes.FLOATS
        return Line(node.inputs[0], 1, 0) if floats else None
    if not any(value.scalar is not None for value in node.inputs) and node.op != "Neg":
        return None
    affine = as_affine(node)
    if affine is None or len(affine.shape) > (affine.source.rank or 0):
        return None
    return Line(affine.source, affine.scale.item(), affine.shift.item())


def lines(value: Value) -> list[Line]:
    """The value in terms of itself, and then of each earlier value of its scalar chain."""
    found = [Line(value, 1, 0)]
    while len(found) <= _LONGEST_CHAIN:
        last = found[-1]
        step = scalar_step(last.source.made_by(*AFFINE_OPS, "Cast"))
        # A cast to a narrower type rounds on purpose.
        if step is None or not dtypes.holds_every(last.source.dtype, step.source.dtype):
            break
        # So may a large shift that a later one takes back.
        if last.shift and is_far_shift(step.shift, step.scale, step.source.dtype):
            break
        found.append(
            Line(step.source, last.scale * step.scale, last.scale * step.shift + last.shift)
        )
    return found


def multiples(value: Value) -> list[tuple[Value, float]]:
    """Each value of its scalar chain that this one is a multiple of, and the factor."""
    return [(base, scale) for base, scale, shift in lines(value) if scale and not shift]


def multiple_of(value: Value, source: Value) -> float | None:
    """k, if value == source * k."""
    return next((scale for base, scale in multiples(value) if base is source), None)


def unscaled(value: Value) -> tuple[Value, float]:
    """The earliest value of which this one is a multiple, and the factor."""
    return multiples(value)[-1]


def other_operand(node: Node | None, value: Value) -> Value | None:
    """What `value` is combined with, as the first operand or in a commutative operator."""
    return next((b for a, b in either_order(node) if a is value and b is not value), None)


def scaled_by(build: Builder, old: Value, new: Value, factor: float) -> dict[Value, Value] | None:
    """Replace `old` by new * factor, joining the factor with a scalar Mul that follows."""
    user = old.only_user
    step = scalar_step(user) if user is not None and user.op != "Cast" else None
    if user is not None and step is not None and step.shift == 0 and user.graph is old.graph:
        old, factor = user.output, factor * step.scale
    new = build.cast(new, old.dtype)
    if not near(factor, 1, old.dtype):
        new = build.Mul(new, build.constant(factor, old.dtype))
    return None if build.if_fewer(old, new, or_equal=True) is None else {old: new}
