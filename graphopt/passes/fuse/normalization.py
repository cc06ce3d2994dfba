"""Layer, instance and RMS normalization."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import padded
from graphopt.ir.target import Fusion
from graphopt.passes.formulas import Formula, Match, Number, Variable
from graphopt.passes.matching import axes_of, closely_follows
from graphopt.passes.reshaping import reshaped
from graphopt.passes.scalars import other_operand

_MEANS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")


class _Mean(Formula):
    """All the means of one formula are over the same axes, which are noted under this class."""

    def __init__(self, of: Formula) -> None:
        self.of = of

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        node = value.made_by(*_MEANS)
        shape = None if node is None else node.inputs[0].shape
        if node is None or shape is None or not node.attrs.get("keepdims", 1):
            return
        axes = list(range(2, len(shape))) if "Pool" in node.op else axes_of(node, len(shape))
        count = dims.volume(shape[axis] for axis in axes or ()) if node.op == "ReduceSum" else 1
        if axes and isinstance(count, int) and count:
            for way in self.of.fit_exactly(node.inputs[0], found):
                yield from way.at(count).noting(_Mean, axes)


x, epsilon = Variable(), Number()
deviation = x - _Mean(x)
CENTRED = deviation / (_Mean(deviation**2) + epsilon) ** 0.5
ROOT_MEAN_SQUARE = x / (_Mean(x**2) + epsilon) ** 0.5


class Normalized(NamedTuple):
    x: Value
    axes: list[int]
    epsilon: float
    centred: bool


def match_normalization(node: Node) -> Normalized | None:
    if node.op not in ("Div", "Mul") or node.output.dtype not in dtypes.FLOATS:
        return None
    for formula in (CENTRED, ROOT_MEAN_SQUARE) if closely_follows(node, *_MEANS) else ():
        found = formula.match_exactly(node)
        if found and found.notes[epsilon] >= 0 and found.value(x).rank == node.output.rank:
            notes = found.notes
            return Normalized(found.value(x), notes[_Mean], notes[epsilon], formula is CENTRED)
    return None


def _widened_from(value: Value) -> Value:
    cast = value.made_by("Cast")
    widens = cast is not None and cast.inputs[0].dtype == dtypes.FLOAT16
    return cast.inputs[0] if cast is not None and widens else value


@rule("Div", "Mul", since=7)
def fuse_normalization(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    found = match_normalization(node)
    if found is None or found.x.shape is None or rounding_matters(node.output, build):
        return None
    data, axes, shape, last = found.x, found.axes, found.x.shape, node.output
    # Half precision goes through float32, as the fused operators do by themselves.
    back = last.only_user
    if back is not None and back.op == "Cast" and back.output.dtype == _widened_from(data).dtype:
        data, last = _widened_from(data), back.output
    if data.dtype != last.dtype or last.graph is not node.graph:
        return None
    fixed = dims.static(shape[axis] for axis in axes) is not None and 0 not in shape
    op, since = ("LayerNormalization", 17) if found.centred else ("RMSNormalization", 23)
    layered = fixed and build.opset >= since and build.target.has_kernel(op, data.dtype)
    spatial = _suits_instance_normalization(found, data, build)
    trailing = axes == list(range(len(shape) - len(axes), len(shape)))
    if layered and trailing and not (spatial and _gain(last, shape, [1], "Mul")):
        return _build(build, found, data, last, axes)
    left_to_runtime = len(axes) == 1 and fixed and build.target.fuses(Fusion.NORMALIZATION)
    if spatial and (not left_to_runtime or _gain(last, shape, [1], "Mul")):
        return _build(build, found, data, last, [1])
    return _build(build, found, data, last, axes) if layered else None


def _suits_instance_normalization(found: Normalized, image: Value, build: Builder) -> bool:
    op, shape = "InstanceNormalization", image.shape or ()
    if not found.centred or found.axes != list(range(2, len(shape))):
        return False
    has_pixels = all(map(build.analysis.is_positive, shape[2:]))
    safe = has_pixels or op not in build.target.crashes_on_empty_image
    return safe and isinstance(shape[1], int) and build.target.has_kernel(op, image.dtype)


def _gain(value: Value, shape: Shape, axes: list[int], op: str) -> tuple[Value, Value] | None:
    """The operand and the result of a following `op`, if that operand varies just along `axes`."""
    user = value.only_user
    operand = other_operand(user, value)
    if user is None or user.op != op or user.graph is not value.graph or operand is None:
        return None
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    fits = operand.shape is not None and padded(operand.shape, len(shape)) == wanted
    return (operand, user.output) if fits else None


def _build(
    build: Builder, found: Normalized, data: Value, last: Value, gain_axes: list[int]
) -> Mapping[Value, Value] | None:
    shape = data.shape or ()
    sizes = dims.static(shape[axis] for axis in gain_axes) or ()
    instance = gain_axes != found.axes
    parameters: list[Value | None] = []
    for op, neutral in (("Mul", 1), ("Add", 0))[: 1 + found.centred]:
        given = _gain(last, shape, gain_axes, op)
        if given is not None:
            last = given[1]
            assert last.producer is not None
            build.position = last.producer.position
            parameters.append(reshaped(build, given[0], sizes))
        elif op == "Mul" or instance:
            parameters.append(build.constant(np.full(sizes, neutral), data.dtype))
    if instance:
        result = build.InstanceNormalization(data, *parameters, epsilon=float(found.epsilon))
    else:
        op = "LayerNormalization" if found.centred else "RMSNormalization"
        perm = [axis for axis in range(len(shape)) if axis not in found.axes] + found.axes
        moved = perm != sorted(perm)
        attrs = {"axis": -len(found.axes), "epsilon": float(found.epsilon)}
        result = build.node(
            op, [build.Transpose(data, perm=perm) if moved else data, *parameters], attrs
        ).output
        result = build.Transpose(result, perm=np.argsort(perm).tolist()) if moved else result
    return None if build.if_fewer(last, result) is None else {last: result}


def ends_normalization(value: Value) -> bool:
    """Whether it is the gain or bias of a spelled-out normalization."""
    for _ in range(4):
        node = value.made_by("Add", "Mul", "Div", "Cast")
        if node is None or match_normalization(node) is not None:
            return node is not None
        value = next((each for each in node.inputs if each.tensor is None), value)
    return False
