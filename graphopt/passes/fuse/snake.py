"""The Snake activation, x + sin(a x)^2 / a, spelled so that weights can take both of its scales."""

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.affine import as_affine, per_channel
from graphopt.passes.fuse.layers import as_layer
from graphopt.passes.matching import either_order, same_shape

_ROUNDING = 2**-22  # of a number times its stored reciprocal
_LARGEST_FACTOR = 2**20


@rule("Add", since=7)
def factor_snake(node: Node, build: Builder) -> Value | None:
    """Conv(x + sin(a * x)^2 / a) -> Conv((z + sin(z)^2) / a), with z = a * x"""
    user = node.output.only_user
    if (
        user is None
        or user.op not in ("Conv", "ConvTranspose")
        or node.output.dtype != dtypes.FLOAT
    ):
        return None
    for x, term in either_order(node):
        outer = as_affine(term.only_made_by("Mul", "Div"))
        sine = outer and _squared_sine(outer.source)
        inner = sine and as_affine(sine.inputs[0].made_by("Mul", "Div"))
        layer = as_layer(user)
        if not (outer and sine and inner and layer) or inner.source is not x:
            continue
        factors = per_channel(inner.scale, x.rank or 0, 1, layer.inputs)
        if factors is None or not same_shape(x, node.output):
            return None
        if not _cancel(inner.scale, outer.scale) or rounding_matters(node.output, build):
            return None
        z, square = sine.inputs[0], outer.source
        if (scaled := _normalized(x, z, factors, build)) is not None:
            z, wave = scaled, build.Sin(scaled)
            square = build.Mul(wave, wave)
        return build.Mul(build.Add(z, square), outer.scale.astype(np.float32))
    return None


def _squared_sine(value: Value) -> Node | None:
    square = value.only_made_by("Pow", "Mul")
    if square is None:
        return None
    base, other = square.inputs
    is_square = other.scalar == 2 if square.op == "Pow" else other is base
    return base.made_by("Sin") if is_square and set(base.uses) == {square} else None


def _cancel(a: Array, b: Array) -> bool:
    is_moderate = np.maximum(abs(a), abs(b)) < _LARGEST_FACTOR
    return bool((is_moderate & (abs(a * b - 1) < _ROUNDING)).all())


def _normalized(x: Value, z: Value, factors: Array, build: Builder) -> Value | None:
    """z from a normalization whose gain is computed, as from a style. Constants absorb later."""
    norm = x.made_by("InstanceNormalization")
    if norm is None or as_layer(norm) is not None or len(x.uses) != 2 or z.only_user is None:
        return None
    if (x.shape or ())[1:2] != factors.shape:
        return None
    scale = build.constant(factors.astype(np.float32))
    data, *parameters = norm.inputs
    return build.like(norm, [data, *(build.Mul(each, scale) for each in parameters)]).output
