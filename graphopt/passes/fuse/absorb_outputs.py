"""Weights take in the scales and shifts that follow them, also across views and splits."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.affine import AFFINE_OPS, Affine, as_affine, composes, narrowed, per_channel
from graphopt.passes.fuse.layers import LAYERS, as_layer
from graphopt.passes.matching import either_order, fits_into
from graphopt.passes.scalars import scalar_step

_REACH = 8  # nodes between a constant and the weight that takes it
_HOMOGENEOUS = facts.ops_with(Trait.HOMOGENEOUS)
_ONE, _ZERO = np.ones(()), np.zeros(())


@rule(*AFFINE_OPS)
def absorb_after(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """Conv(x, w, b) * s + t -> Conv(x, w * s, b * s + t), and so for the other layers."""
    if not any(value.only_user is node and value.producer for value in node.inputs):
        return None
    affine = as_affine(node)
    if affine is None or not fits_into(affine.shape, affine.source.shape):
        return None
    if not affine.is_exact and rounding_matters(node.output, build):
        return None
    absorber = _Absorber(build)
    result = absorber.take(affine)
    return None if result is None else absorber.siblings | {node.output: result}


@rule("MatMul")
def gather_scales(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    """(q * a) @ (k * b) -> (q @ k) * c, with c in the weights of q or k if they can take it."""
    if any(value.tensor is not None for value in node.inputs):
        return None
    operands, factor, count, last = list(node.inputs), 1.0, 0, node.output
    for index, value in enumerate(operands):
        step = scalar_step(value.only_made_by("Mul", "Div"))
        if step is not None and step.shift == 0:
            operands[index], factor, count = step.source, factor * step.scale, count + 1
    user = last.only_user
    step = scalar_step(user) if user is not None and user.op in ("Mul", "Div") else None
    if user is not None and step is not None and user.graph is node.graph:
        last, factor, count = user.output, factor * step.scale, count + 1
    # Half precision is scaled early so that the product doesn't overflow; that order must stay.
    if not count or not 2**-20 < abs(factor) <= 1 or operands[0] is operands[1]:
        return None
    if rounding_matters(last, build):
        return None
    for index in (0, 1):
        absorber = _Absorber(build)
        scaled = absorber.take(Affine(operands[index], np.asarray(factor), _ZERO))
        if scaled is not None:
            operands = [absorber.siblings.get(value, value) for value in operands]
            operands[index] = scaled
            return absorber.siblings | {last: build.like(node, operands).output}
    if count < 2:
        return None
    operands[0] = build.Mul(operands[0], build.constant(factor, last.dtype))
    return {last: build.like(node, operands).output}


class _Absorber:
    """Builds `source * scale + shift` with no more nodes than `source` took."""

    def __init__(self, build: Builder) -> None:
        self.build = build
        self.siblings: dict[Value, Value] = {}  # the other outputs of a Split that was rebuilt

    def take(self, wanted: Affine, reach: int = _REACH) -> Value | None:
        ops = (*LAYERS, *facts.VIEWS, *_HOMOGENEOUS, "Transpose", "Split", "Add", "Mul")
        node = wanted.source.only_made_by(*ops)
        if node is None or not reach or node.is_wide:  # it would be built anew for each output
            return None
        if node.op in LAYERS:
            return self._into_layer(node, wanted)
        if node.op in ("Add", "Mul"):
            return self._into_arithmetic(node, wanted, reach - 1)
        earlier = _before(node, wanted)
        data = None if earlier is None else self.take(earlier, reach - 1)
        if data is None:
            return None
        made = self.build.like(node, [data, *node.inputs[1:]])
        pairs = dict(zip(node.outputs, made.outputs, strict=True))
        result = pairs.pop(wanted.source)
        self.siblings |= pairs
        return result

    def _into_layer(self, node: Node, wanted: Affine) -> Value | None:
        layer, rank = as_layer(node), node.output.rank
        if layer is None or not rank or (wanted.shifts and not layer.takes_bias):
            return None
        scale, shift = (per_channel(c, rank, layer.axis, layer.outputs) for c in wanted[1:])
        if scale is None or shift is None or not _keeps_epsilon(node.input(2), scale, shift):
            return None
        return layer.rebuilt(self.build, node.inputs[0], layer.along(scale, True), scale, shift)

    def _into_arithmetic(self, node: Node, wanted: Affine, reach: int) -> Value | None:
        own = as_affine(node)
        if own is None:
            # A product takes a scalar in either factor, as in a quantized layer's scale.
            for a, b in either_order(node) if node.op == "Mul" and not wanted.shifts else ():
                fits = a is not b and fits_into(wanted.shape, a.shape)
                if fits and (scaled := self.take(wanted._replace(source=a), reach)) is not None:
                    inputs = [scaled if value is a else value for value in node.inputs]
                    return self.build.like(node, inputs).output
            return None
        total = wanted.after(own)
        constant = narrowed(total.shift if node.op == "Add" else total.scale, node.output.dtype)
        if constant is None or not composes(own, wanted) or (node.op == "Mul" and wanted.shifts):
            return None
        data: Value | None = own.source
        if node.op == "Add" and wanted.scales:
            fits = fits_into(wanted.scale.shape, own.source.shape)
            data = self.take(Affine(own.source, wanted.scale, _ZERO), reach) if fits else None
        operands = [data if value is own.source else constant for value in node.inputs]
        return None if data is None else self.build.like(node, operands).output


def _keeps_epsilon(bias: Value | None, scale: Array, shift: Array) -> bool:
    """A tiny shift that a larger bias would swallow may be there to keep a result from being 0."""
    given = None if bias is None else bias.array
    if given is None or not shift.any():
        return True
    return bool((abs(shift) > abs(given.reshape(-1) * scale) * 2**-20).any())


def _before(node: Node, wanted: Affine) -> Affine | None:
    """The same scaling, of the input of a node that only moves or gates numbers."""
    data = node.inputs[0]
    if node.op in _HOMOGENEOUS:
        return (
            wanted._replace(source=data) if (wanted.scale > 0).all() and not wanted.shifts else None
        )
    if data.shape is None or wanted.source.shape is None:
        return None
    moved: list[Array | None] = []
    for constant, neutral in ((wanted.scale, _ONE), (wanted.shift, _ZERO)):
        full = constant.reshape((1,) * (len(wanted.source.shape) - constant.ndim) + constant.shape)
        if (constant == neutral).all():
            moved.append(neutral)
        elif node.op == "Split":
            moved.append(_before_split(node, wanted.source, full, neutral))
        elif node.op == "Transpose":
            moved.append(full.transpose(np.argsort(facts.permutation(node) or ())))
        else:
            moved.append(_before_view(data.shape, wanted.source.shape, full))
    scale, shift = moved
    return None if scale is None or shift is None else Affine(data, scale, shift)


def _before_split(split: Node, part: Value, constant: Array, neutral: Array) -> Array | None:
    axis = split.attrs.get("axis", 0)
    lengths = dims.static((value.shape or ())[axis] for value in split.outputs)
    if lengths is None or constant.size != constant.shape[axis]:
        return None
    pieces = [
        np.broadcast_to(constant.ravel() if value is part else neutral, (length,))
        for value, length in zip(split.outputs, lengths, strict=True)
    ]
    shape = [1] * constant.ndim
    shape[axis] = -1
    return np.concatenate(pieces).reshape(shape)


def _before_view(source: Shape, shape: Shape, constant: Array) -> Array | None:
    """Finds one axis of the source that holds all the axes along which the constant varies."""
    varying = [axis for axis, size in enumerate(constant.shape) if size != 1]
    if not varying:
        return constant.reshape(())
    runs = product(range(varying[0] + 1), range(varying[-1] + 1, len(shape) + 1))
    for (first, end), (axis, size) in product(runs, enumerate(source)):
        block = dims.static(shape[first:end])
        aligned = dims.volume(shape[end:]) == dims.volume(source[axis + 1 :])
        if block is not None and aligned and dims.volume(block) == size:
            spread = np.broadcast_to(constant.reshape(constant.shape[first:end]), block)
            return spread.reshape((-1,) + (1,) * (len(source) - axis - 1))
    return None
