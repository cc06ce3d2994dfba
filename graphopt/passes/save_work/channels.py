"""Operators that treat each channel on its own, and how to rebuild them for other channels."""

from collections.abc import Callable, Sequence

from graphopt.analysis import resizes
from graphopt.analysis.channel_blocks import GLOBAL_POOLS, WINDOW_POOLS
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.passes.matching import axes_of

Axes = dict[int, int]  # the place of an input -> the axis that its channels are on
_NORMALIZATIONS = ("BatchNormalization", "InstanceNormalization")


def channel_count(value: Value) -> int | None:
    count = value.shape[1] if value.shape and len(value.shape) > 2 else None
    return count if isinstance(count, int) else None


def has_constant_weights(node: Node) -> bool:
    return not node.suspect and all(v.tensor is not None for v in node.inputs[1:] if v.name)


def is_dense(node: Node) -> bool:
    """Whether it is a convolution with constant weights and one group."""
    is_convolution = node.op in ("Conv", "ConvTranspose") and node.attrs.get("group", 1) == 1
    return is_convolution and has_constant_weights(node)


def carried(node: Node) -> Axes | None:
    """The inputs that have the result's channels. None unless each channel goes its own way."""
    count = channel_count(node.output) if len(node.outputs) == 1 and not node.suspect else None
    if count is None or node.output.pinned:
        return None
    if facts.has(node, Trait.ELEMENTWISE):
        return _broadcast_axes(node, count)
    if not node.inputs or channel_count(node.inputs[0]) != count:
        return None
    if node.op in _NORMALIZATIONS or (node.op == "Conv" and node.attrs.get("group", 1) == count):
        weights = {place: 0 for place, value in enumerate(node.inputs) if place and value.name}
        return {0: 1} | weights if has_constant_weights(node) else None
    return {0: 1} if _is_spatial(node) else None


def made(layer: Node) -> Axes:
    """The weights of a dense convolution that have the result's channels."""
    return {1: int(layer.op == "ConvTranspose")} | ({2: 0} if layer.input(2) else {})


def for_channels(
    build: Builder, node: Node, axes: Axes, picked: Sequence[int], image: Callable[[Value], Value]
) -> Value:
    """The node, made to give the picked channels. `image` gives those of an input."""
    inputs = list(node.inputs)
    for place, axis in axes.items():
        value, array = inputs[place], inputs[place].array
        if array is None:
            inputs[place] = image(value)
        else:
            inputs[place] = build.constant(array.take(picked, axis), name=value.name)
    is_depthwise = node.op == "Conv" and 0 in axes
    return build.like(node, inputs, **({"group": len(picked)} if is_depthwise else {})).output


def _broadcast_axes(node: Node, count: int) -> Axes | None:
    axes: Axes = {}
    for place, value in enumerate(node.inputs):
        if value.name and value.shape is None:
            return None
        axis = (value.rank or 0) - (node.output.rank or 0) + 1
        size = value.shape[axis] if value.shape and axis >= 0 else 1
        if size == 1 and count != 1:
            continue
        if size != count or (axis != 1 and value.tensor is None):
            return None
        axes[place] = axis
    return axes if "axis" not in node.attrs else None  # before opset 7 it moved the operand


def _is_spatial(node: Node) -> bool:
    rank = node.output.rank or 0
    if node.op in resizes.RESIZES:
        return node.input(3) is None and resizes.is_spatial(node)
    if node.op == "Pad":
        pads = facts.ints(node, "pads") if node.input(3) is None else None
        return pads is not None and pads[1::rank] == (0, 0)
    if node.op == "ReduceMean":
        return min(axes_of(node, node.inputs[0].rank) or [0]) > 1
    return node.op in (*WINDOW_POOLS, *GLOBAL_POOLS)
