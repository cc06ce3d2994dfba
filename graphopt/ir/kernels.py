"""Operators that only move data, in numpy. They serve constants and symbolic elements alike."""

from collections.abc import Callable

import numpy as np

from graphopt.ir import dims, facts
from graphopt.ir.graph import Node
from graphopt.ir.tensor import Array

# Takes the node and the arrays of its inputs; None if the other arguments are not constant.
Kernel = Callable[[Node, list[Array]], Array | None]

OPEN_END = (2**31 - 1, 2**63 - 1)  # how exporters spell "to the end"


def _reshape(node: Node, arrays: list[Array]) -> Array | None:
    shape = dims.static(node.output.shape)
    return None if shape is None else arrays[0].reshape(shape)


def _expand(node: Node, arrays: list[Array]) -> Array | None:
    shape = dims.static(node.output.shape)
    return None if shape is None else np.broadcast_to(arrays[0], shape)


def _transpose(node: Node, arrays: list[Array]) -> Array | None:
    return arrays[0].transpose(facts.permutation(node))


def _concat(node: Node, arrays: list[Array]) -> Array | None:
    filled = [array for array in arrays if array.size]
    return np.concatenate(filled, node.attrs.get("axis", 1)) if filled else None


def _gather(node: Node, arrays: list[Array]) -> Array | None:
    indices = node.inputs[1].array
    if indices is None:
        return None
    return np.asarray(arrays[0].take(indices, node.attrs.get("axis", 0)), arrays[0].dtype)


def slice_arguments(node: Node) -> list[tuple[int, int, int, int]] | None:
    """The (axis, start, end, step) of each cut, if all are constant and have one meaning."""
    starts, ends = facts.ints(node, "starts"), facts.ints(node, "ends")
    if starts is None or ends is None:
        return None
    axes = facts.ints(node, "axes", tuple(range(len(starts))))
    steps = facts.ints(node, "steps", (1,) * len(starts))
    if axes is None or steps is None or any(map(is_disputed, ends, steps)):
        return None
    return list(zip(axes, starts, ends, steps, strict=True))


def is_disputed(end: object, step: int) -> bool:
    """onnxruntime runs this Slice back to the first element, but loads it as an empty one."""
    return step < 0 and end in OPEN_END


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Unlike Python, it clamps a start below the first to it."""
    return range(size)[max(start, -size) : end : step]


def _slice(node: Node, arrays: list[Array]) -> Array | None:
    cuts, data = slice_arguments(node), arrays[0]
    if cuts is None:
        return None
    for axis, start, end, step in cuts:
        data = data.take(np.array(slice_range(data.shape[axis], start, end, step), int), axis)
    return data


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(facts.ops_with(facts.Trait.VIEW), _reshape),
    "Expand": _expand,
    "Transpose": _transpose,
    "Concat": _concat,
    "Gather": _gather,
    "Slice": _slice,
}
