"""Shape rules for operators that pick elements."""

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node
from graphopt.ir.kernels import OPEN_END, is_disputed, slice_range
from graphopt.ir.shapes.analysis import Analysis, shape_rule
from graphopt.ir.shapes.common import (
    Impossible,
    Type,
    argument_items,
    axis_in,
    items,
    unknown_sizes,
)


@shape_rule("Gather")
def gather(node: Node, _: Analysis) -> Type:
    data, indices = node.inputs
    if data.shape is None or indices.shape is None:
        return Type(data.dtype)
    axis = axis_in(node.attrs.get("axis", 0), len(data.shape))
    size = data.shape[axis]
    if isinstance(size, int) and all(map(dims.positive, data.shape)):
        fixed = [index for index in items(indices) or () if isinstance(index, int)]
        if any(not -size <= index < size for index in fixed):
            raise Impossible
    return Type(data.dtype, data.shape[:axis] + indices.shape + data.shape[axis + 1 :])


@shape_rule("GatherElements")
def gather_elements(node: Node, _: Analysis) -> Type:
    return Type(node.inputs[0].dtype, node.inputs[1].shape)


@shape_rule("GatherND")
def gather_nd(node: Node, _: Analysis) -> Type:
    data, indices = node.inputs
    if data.shape is None or indices.shape is None or not isinstance(indices.shape[-1], int):
        return Type(data.dtype)
    indexed = node.attrs.get("batch_dims", 0) + indices.shape[-1]
    return Type(data.dtype, indices.shape[:-1] + data.shape[indexed:])


@shape_rule("Slice")
def slice_of(node: Node, _: Analysis) -> Type:
    data = node.inputs[0]
    starts, ends = argument_items(node, "starts"), argument_items(node, "ends")
    axes = facts.ints(node, "axes", None if starts is None else tuple(range(len(starts))))
    if data.shape is None or axes is None:
        return Type(data.dtype, unknown_sizes(data))
    steps = facts.ints(node, "steps", (1,) * len(axes))
    sizes: list[Dim | None] = list(data.shape)
    if len({axis_in(axis, len(sizes)) for axis in axes}) != len(axes):
        raise ValueError("an axis is repeated")
    for index, axis in enumerate(axes):
        sizes[axis] = None
        if starts and ends and steps:
            sizes[axis] = _slice_length(data.shape[axis], starts[index], ends[index], steps[index])
    return Type(data.dtype, sizes)


def _slice_length(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    if is_disputed(end, step):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(slice_range(size, start, end, step))
    if step < 0:
        reverses = start == -1 and isinstance(end, int) and end <= -OPEN_END[0]
        return dims.floor_divide(size - step - 1, -step) if reverses else None
    first, last = slice_bound(start, size), slice_bound(end, size)
    if first is None or last is None:
        return None
    # Both lie in [0, size], which their forms don't always show.
    length = last - first if first == 0 or last == size else dims.maximum(last - first, 0)
    return dims.floor_divide(length + (step - 1), step)


def slice_bound(index: Dim, size: Dim) -> Dim | None:
    """Where a forward Slice of an axis of `size` starts or ends."""
    if index == size or (isinstance(index, int) and index >= OPEN_END[0]):
        return size
    if index == 0 or (isinstance(index, int) and index <= -OPEN_END[0]):
        return 0
    if dims.at_least(index, 0):
        return dims.minimum(index, size)
    return dims.maximum(index + size, 0) if dims.positive(-index) else None


@shape_rule("NonZero")
def non_zero(node: Node, _: Analysis) -> Type:
    shape = node.inputs[0].shape
    # The tokens of a batch that are not padding are most of them.
    is_of_tokens = shape is not None and len(shape) == 2 and node.inputs[0].made_by("Not")
    about = [None, dims.volume(shape or ())] if is_of_tokens else []
    return Type(dtypes.INT64, [len(shape or ()) or None, None], about=about)


@shape_rule("TopK")
def top_k(node: Node, _: Analysis) -> list[Type]:
    data, count = node.inputs[0], facts.ints(node, "k")
    sizes: list[Dim | None] | None = None if data.shape is None else list(data.shape)
    if sizes is not None:
        sizes[axis_in(node.attrs.get("axis", -1), len(sizes))] = count[0] if count else None
    return [Type(data.dtype, sizes), Type(dtypes.INT64, sizes)]


@shape_rule("OneHot")
def one_hot(node: Node, _: Analysis) -> Type:
    indices, depth, values = node.inputs
    if indices.shape is None:
        return Type(values.dtype)
    sizes: list[Dim | None] = list(indices.shape)
    axis = axis_in(node.attrs.get("axis", -1), len(sizes) + 1)
    sizes.insert(axis, None if depth.scalar is None else int(depth.scalar))
    return Type(values.dtype, sizes)
