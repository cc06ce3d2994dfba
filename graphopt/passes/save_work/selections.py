"""A Gather or a Slice, seen as a choice of rows that can be made of any other value too."""

from dataclasses import dataclass

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import OPEN_END, slice_arguments, slice_range
from graphopt.ir.tensor import Array


@dataclass(frozen=True)
class Selection:
    node: Node
    axis: int
    whole: Dim  # how many rows there are
    picked: Dim  # how many it takes
    indices: Array | None  # if they are known
    cut: tuple[int, int, int] | None  # of a Slice

    @property
    def drops_axis(self) -> bool:
        return self.node.output.rank != self.node.inputs[0].rank

    @property
    def suits_a_single_row(self) -> bool:
        """The first or the last row: right as well for an operand whose one row is broadcast."""
        if self.cut is not None:
            start, end, step = self.cut
            return step == 1 and ((start, end) == (0, 1) or (start == -1 and end >= OPEN_END[0]))
        return self.indices is not None and self.indices.tolist() in ([0], [-1])

    @property
    def is_never_empty(self) -> bool:
        """Not every kernel takes an empty tensor; one that was empty before is no new case."""
        return dims.positive(self.picked) or self.suits_a_single_row

    def of(self, value: Value, axis: int, drops_axis: bool, build: Builder) -> Value:
        if value.tensor is not None and self.indices is not None:
            rows = value.tensor.numpy().take(self.indices[0] if drops_axis else self.indices, axis)
            return build.constant(np.asarray(rows, value.tensor.numpy().dtype), name=value.name)
        if self.cut is not None:
            start, end, step = self.cut
            steps = None if step == 1 else [step]
            return build.Slice(value, starts=[start], ends=[end], axes=[axis], steps=steps)
        indices = self.node.inputs[1]
        if self.drops_axis and not drops_axis:
            known = self.indices is not None
            indices = build.ints(self.indices) if known else build.Unsqueeze(indices, axes=[0])
        return build.Gather(value, indices, axis=axis)


def as_selection(node: Node) -> Selection | None:
    source, result = node.inputs[0].shape, node.output.shape
    if not source or result is None or node.output.dtype not in dtypes.NATIVE:
        return None
    if node.op == "Gather":
        axis, given = node.attrs.get("axis", 0) % len(source), node.inputs[1]
        if given.shape is None or len(given.shape) > 1:
            return None
        indices, whole = None if given.array is None else given.array.reshape(-1), source[axis]
        if isinstance(whole, int) and indices is not None and not _within(indices, whole):
            return None
        return Selection(node, axis, whole, dims.volume(given.shape), indices, None)
    cuts = slice_arguments(node) or []
    narrowed = [cut for cut in cuts if source[cut[0]] != result[cut[0]] or cut[3] != 1]
    if len(narrowed) != 1:
        return None
    (axis, start, end, step), whole = narrowed[0], source[narrowed[0][0]]
    known = np.array(slice_range(whole, start, end, step), int) if isinstance(whole, int) else None
    return Selection(node, axis % len(source), whole, result[axis], known, (start, end, step))


def _within(indices: Array, size: int) -> bool:
    return bool(((-size <= indices) & (indices < size)).all())
