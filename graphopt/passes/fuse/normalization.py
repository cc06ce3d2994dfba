"""Layer, instance and RMS normalization."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.shapes.common import padded
from graphopt.passes.fuse.scalars import FUSED_TYPES, lines, near, other_operand, power_of, unscaled
from graphopt.passes.matching import axes_of, either_order
from graphopt.passes.reshaping import reshaped

_REACH = 16  # values


class Normalized(NamedTuple):
    x: Value
    axes: list[int]
    epsilon: float
    centred: bool  # False for RMS normalization


def match_normalization(node: Node | None) -> Normalized | None:
    """For a node that gives (x - mean) / sqrt(variance + epsilon), or the same without the mean."""
    if node is None or node.op not in ("Div", "Mul") or node.output.dtype not in FUSED_TYPES:
        return None
    for top, other in either_order(node):
        spread = _root_of(other) if node.op == "Div" else _inverse_root_of(other)
        if spread is None or top.shape is None or node.output.rank != top.rank:
            continue
        variance, scale, epsilon = lines(spread)[-1]
        found = _mean_of(variance, scale)
        if found is None or epsilon < 0:
            continue
        squares, axes = found
        deviation = _widened_from(top)
        if power_of(squares, deviation) != (1, 2):
            continue
        x = _centred_from(deviation, axes)
        return Normalized(x or top, axes, epsilon, x is not None)
    return None


def _widened_from(value: Value) -> Value:
    cast = value.made_by("Cast")
    widens = cast is not None and cast.inputs[0].dtype == dtypes.FLOAT16
    return cast.inputs[0] if cast is not None and widens else value


def _root_of(value: Value) -> Value | None:
    node = value.made_by("Sqrt", "Pow")
    return node.inputs[0] if node and (node.op == "Sqrt" or node.inputs[1].scalar == 0.5) else None


def _inverse_root_of(value: Value) -> Value | None:
    node = value.made_by("Reciprocal", "Div", "Pow")
    if node is None or (node.op == "Div" and node.inputs[0].scalar != 1):
        return None
    if node.op == "Pow":
        return node.inputs[0] if node.inputs[1].scalar == -0.5 else None
    return _root_of(node.inputs[-1])


def _mean_of(value: Value, scale: float) -> tuple[Value, list[int]] | None:
    """What `value * scale` is the mean of, and over which axes."""
    node = value.made_by("ReduceMean", "ReduceSum", "GlobalAveragePool")
    shape = None if node is None else node.inputs[0].shape
    if node is None or shape is None or not node.attrs.get("keepdims", 1):
        return None
    axes = list(range(2, len(shape))) if "Pool" in node.op else axes_of(node, len(shape))
    count = dims.volume(shape[axis] for axis in axes or ()) if node.op == "ReduceSum" else 1
    if not axes or not isinstance(count, int) or not near(scale * count, 1, value.dtype):
        return None
    return node.inputs[0], axes


def _centred_from(deviation: Value, axes: list[int]) -> Value | None:
    node = deviation.made_by("Sub")
    if node is None or _mean_of(*unscaled(node.inputs[1])) != (node.inputs[0], axes):
        return None
    return node.inputs[0]


@rule("Div", "Mul", since=7)
def fuse_normalization(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    found = match_normalization(node)
    if found is None or found.x.shape is None:
        return None
    x, axes, shape, last = found.x, found.axes, found.x.shape, node.output
    # Half precision goes through float32, as the fused operators do by themselves.
    back = last.only_user
    if back is not None and back.op == "Cast" and back.output.dtype == _widened_from(x).dtype:
        x, last = _widened_from(x), back.output
    if x.dtype != last.dtype or last.graph is not node.graph:
        return None
    fixed = dims.static(shape[axis] for axis in axes) is not None and 0 not in shape
    layered = fixed and build.opset >= (17 if found.centred else 23)
    spatial = found.centred and axes == list(range(2, len(shape))) and isinstance(shape[1], int)
    # onnxruntime's InstanceNormalization crashes on an empty image.
    spatial = spatial and _has_pixels(x)
    trailing = axes == list(range(len(shape) - len(axes), len(shape)))
    if layered and trailing and not (spatial and _gain(last, shape, [1], "Mul")):
        return _build(build, found, x, last, axes)
    # onnxruntime fuses the spelled-out layer normalization of an older opset by itself.
    if spatial and (len(axes) > 1 or not fixed or _gain(last, shape, [1], "Mul")):
        return _build(build, found, x, last, [1])
    return _build(build, found, x, last, axes) if layered else None


def _has_pixels(image: Value) -> bool:
    """Its sizes say so, or it has those of a Conv before it, which fails rather than give none."""
    space, reached = (image.shape or ())[2:], [image]
    if all(map(dims.positive, space)):
        return True
    for value in islice(reached, _REACH):
        if value.made_by("Conv"):
            return True
        inputs = value.producer.inputs if value.producer else ()
        reached += [each for each in inputs if each.shape and each.shape[2:] == space]
    return False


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
    build: Builder, found: Normalized, x: Value, last: Value, gain_axes: list[int]
) -> Mapping[Value, Value] | None:
    shape = x.shape or ()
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
            parameters.append(build.constant(np.full(sizes, neutral), x.dtype))
    if instance:
        result = build.InstanceNormalization(x, *parameters, epsilon=float(found.epsilon))
    else:
        op = "LayerNormalization" if found.centred else "RMSNormalization"
        perm = [axis for axis in range(len(shape)) if axis not in found.axes] + found.axes
        moved = perm != sorted(perm)
        attrs = {"axis": -len(found.axes), "epsilon": float(found.epsilon)}
        result = build.node(
            op, [build.Transpose(x, perm=perm) if moved else x, *parameters], attrs
        ).output
        result = build.Transpose(result, perm=np.argsort(perm).tolist()) if moved else result
    return None if build.if_fewer(last, result) is None else {last: result}


def ends_normalization(value: Value) -> bool:
    """Whether it is the gain or bias of a spelled-out normalization, which onnxruntime fuses."""
    for _ in range(4):
        node = value.made_by("Add", "Mul", "Div", "Cast")
        if node is None or match_normalization(node) is not None:
            return node is not None
        value = next((each for each in node.inputs if each.tensor is None), value)
    return False
