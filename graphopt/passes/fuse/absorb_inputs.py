"""Weights take in the scales, shifts and padding that come before them."""

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import Fusion, Target
from graphopt.ir.tensor import Array
from graphopt.passes.affine import (
    AFFINE_OPS,
    Affine,
    as_affine,
    is_far_shift,
    is_far_term,
    narrowed,
    per_channel,
)
from graphopt.passes.fuse.activations import ends_gelu
from graphopt.passes.fuse.layers import Layer, as_layer
from graphopt.passes.fuse.normalization import ends_normalization
from graphopt.passes.matching import axes_of, fits_into
from graphopt.passes.simplify.slices import zero_padding


@rule(*facts.PRODUCTS)
def absorb_before(node: Node, build: Builder) -> Value | None:
    """Conv(x * s + t, w, b) -> Conv(x, w * s, b + w . t)"""
    data = node.inputs[0]
    affine = as_affine(data.only_made_by(*AFFINE_OPS))
    layer = None if affine is None else as_layer(node)
    if affine is None or layer is None or not data.rank or _ends_fusion(data, build.target):
        return None
    takes_shift = layer.takes_bias and node.op != "ConvTranspose" and not _pads(node)
    if not affine.scales and not takes_shift:
        # The shift must stay, but a scale in front of it can still go.
        earlier = as_affine(affine.source.only_made_by("Mul", "Div"))
        if earlier is None:
            return None
        affine = affine.after(earlier)
    source = affine.source
    if (
        source.shape is None
        or source.shape != data.shape
        or not fits_into(affine.shape, source.shape)
    ):
        return None
    scale, shift = (per_channel(c, data.rank, layer.axis, layer.inputs) for c in affine[1:])
    if scale is None or shift is None or is_far_shift(shift, scale, source.dtype):
        return None
    if not affine.is_exact and rounding_matters(node.output, build):
        return None
    if affine.shifts and is_far_term(abs(shift).max() * layer.largest_weight(), source.dtype):
        return None
    if affine.shifts and not takes_shift:
        return _keep_shift(build, layer, affine, scale)
    gained = layer.response(shift) if affine.shifts else np.zeros(layer.outputs)
    return layer.rebuilt(build, source, layer.along(scale, False), np.ones(()), gained)


def _ends_fusion(value: Value, target: Target) -> bool:
    if target.fuses(Fusion.GELU) and ends_gelu(value):
        return True
    return target.fuses(Fusion.NORMALIZATION) and ends_normalization(value)


def _pads(conv: Node) -> bool:
    """The zeros of padding are not shifted, so the border would differ."""
    return any(conv.attrs.get("pads", ())) or conv.attrs.get("auto_pad", "").startswith("SAME")


def _keep_shift(build: Builder, layer: Layer, affine: Affine, scale: Array) -> Value | None:
    """Conv(x * s + t, w) -> Conv(x + t / s, w * s)"""
    if not scale.all() or not affine.scales:
        return None
    shift = narrowed(np.asarray(affine.shift / affine.scale), affine.source.dtype)
    if shift is None:
        return None
    shifted = build.Add(affine.source, shift)
    result = layer.rebuilt(build, shifted, layer.along(scale, False), np.ones(()), np.zeros(()))
    return build.if_fewer(layer.node.output, result)


@rule("Conv")
def absorb_pad(node: Node, build: Builder) -> Value | None:
    """Conv(Pad(x)) -> Conv(x) with more padding, also across an Unsqueeze."""
    unsqueeze = node.inputs[0].only_made_by("Unsqueeze")
    pad = (unsqueeze or node).inputs[0].made_by("Pad")
    pads = zero_padding(pad)
    if pad is None or pads is None or node.attrs.get("auto_pad", "").startswith("SAME"):
        return None
    begins, ends, data = pads[: len(pads) // 2], pads[len(pads) // 2 :], pad.inputs[0]
    if unsqueeze is not None:
        axes = axes_of(unsqueeze, unsqueeze.output.rank)
        if axes is None:
            return None
        for axis in axes:
            begins.insert(axis, 0)
            ends.insert(axis, 0)
        data = build.like(unsqueeze, [data, *unsqueeze.inputs[1:]]).output
    if any(begins[:2] + ends[:2]):
        return None
    added = begins[2:] + ends[2:]
    total = [a + b for a, b in zip(added, node.attrs.get("pads") or [0] * len(added), strict=True)]
    return build.like(node, [data, *node.inputs[1:]], pads=total, auto_pad=None).output
