"""Casts that change nothing, alone or in a chain."""

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule


@rule("Cast", "CastLike")
def drop_cast(node: Node, _build: Builder) -> Value | None:
    source = node.inputs[0].dtype
    # A cast between equal 8-bit floats may still saturate an infinity.
    plain = source in dtypes.NATIVE or source in (dtypes.BFLOAT16, dtypes.STRING)
    return node.inputs[0] if plain and source == node.output.dtype else None


@rule("CastLike")
def resolve_cast_like(node: Node, build: Builder) -> Value | None:
    """CastLike(x, y) -> Cast(x), which no longer keeps y alive."""
    target = node.output.dtype
    return build.Cast(node.inputs[0], to=target) if target in dtypes.NATIVE else None


@rule("Cast")
def merge_casts(node: Node, build: Builder) -> Value | None:
    """Cast(Cast(x, wider), t) -> Cast(x, t)"""
    inner = node.inputs[0].made_by("Cast")
    if inner is None:
        return None
    source, middle, target = inner.inputs[0].dtype, inner.output.dtype, node.output.dtype
    if not dtypes.holds_every(middle, source) or target not in dtypes.NATIVE:
        return None
    # An integer that doesn't fit wraps around, but not when it comes as a float.
    through_float = source in dtypes.INTEGERS and middle in dtypes.FLOATS
    if through_float and target in dtypes.INTEGERS and not dtypes.holds_every(target, source):
        return None
    return build.Cast(inner.inputs[0], to=target)
