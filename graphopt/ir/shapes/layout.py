"""Shape rules for operators that make, reshape, join or repeat tensors."""

import math
from collections import Counter

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim, Shape
from graphopt.ir.graph import Node
from graphopt.ir.shapes.analysis import Analysis, shape_rule
from graphopt.ir.shapes.common import (
    Impossible,
    Sizes,
    Type,
    argument_items,
    axis_in,
    broadcast_shapes,
    items,
    unknown_sizes,
)


@shape_rule("Shape")
def shape_of(node: Node, _: Analysis) -> Type:
    shape = node.inputs[0].shape
    part = slice(node.attrs.get("start", 0), node.attrs.get("end"))
    return Type(dtypes.INT64, [None if shape is None else len(shape[part])])


@shape_rule("Size")
def size_of(_node: Node, _: Analysis) -> Type:
    return Type(dtypes.INT64, ())


@shape_rule("ConstantOfShape")
def constant_of_shape(node: Node, _: Analysis) -> Type:
    fill = node.attrs.get("value")
    return Type(fill.dtype if fill else dtypes.FLOAT, items(node.inputs[0]))


@shape_rule("Range")
def number_range(node: Node, _: Analysis) -> Type:
    dtype = node.inputs[0].dtype
    numbers = [value.scalar for value in node.inputs]
    if dtype in dtypes.FLOATS and None not in numbers:
        first, last, stride = map(dtypes.NATIVE[dtype].type, numbers)
        return Type(dtype, [max(math.ceil(float(last - first) / float(stride)), 0)])
    start, limit, delta = map(items, node.inputs)
    if not start or not limit or not delta or not isinstance(delta[0], int) or delta[0] == 0:
        return Type(dtype, [None])
    step = abs(delta[0])
    span = limit[0] - start[0] if delta[0] > 0 else start[0] - limit[0]
    return Type(dtype, [dims.maximum(dims.floor_divide(span + (step - 1), step), 0)])


@shape_rule("Reshape")
def reshape(node: Node, analysis: Analysis) -> Type:
    data, target = node.inputs[0], argument_items(node, "shape")
    if target is None:
        return Type(data.dtype)
    literal = bool(node.attrs.get("allowzero"))
    sizes: list[Dim | None] = [size if dims.at_least(size, 0) else None for size in target]
    for axis, size in enumerate(sizes):
        if size is not None and not literal and not analysis.is_positive(size):
            sizes[axis] = _unless_zero(size, axis, data.shape, analysis)
    if data.shape is None:
        return Type(data.dtype, sizes)
    known = [size for size in sizes if size is not None]
    rest, total = dims.volume(known), dims.volume(data.shape)
    if len(known) == len(sizes) and isinstance(total - rest, int) and total != rest:
        raise Impossible
    if len(known) == len(sizes) - 1 and rest != 0:
        axis = sizes.index(None)
        maybe_empty = Counter(size for size in known if not analysis.is_positive(size))
        if target[axis] == -1 and not literal:
            analysis.require_positive(rest)  # onnxruntime refuses to divide by an empty size
        elif maybe_empty and (target[axis] != -1 or not _all_kept(maybe_empty, data.shape)):
            return Type(data.dtype, sizes)
        if isinstance(total, int) and isinstance(rest, int) and total % rest:
            raise Impossible
        sizes[axis] = dims.floor_divide(total, rest)
    return Type(data.dtype, sizes)


def _all_kept(maybe_empty: Counter[Dim], shape: Shape) -> bool:
    """With `allowzero`, onnxruntime finds -1 from the sizes on both sides that are not 0."""
    left = Counter(shape)
    left.subtract(maybe_empty)
    return all(count == 0 or (count > 0 and dims.positive(size)) for size, count in left.items())


def _unless_zero(size: Dim, axis: int, shape: Shape | None, analysis: Analysis) -> Dim | None:
    """Without `allowzero`, an entry that turns out to be 0 copies the input's size instead."""
    if shape is None:
        return None
    if axis >= len(shape):
        analysis.require_positive(size)  # there is nothing to copy
        return size
    if size == 0 or size == shape[axis]:
        return shape[axis]
    return size if _empty_together(size, shape[axis]) else None


def _empty_together(size: Dim, other: Dim) -> bool:
    """Whether `other` is 0 whenever `size` is."""
    if isinstance(size, int) or len(size.terms) != 1:
        return dims.exact_quotient(other, size) is not None
    factors = [dims.of(atom) for atom in next(iter(size.terms)) if atom.low < 1]
    return all(dims.exact_quotient(other, factor) is not None for factor in factors)


@shape_rule("Flatten")
def flatten(node: Node, _: Analysis) -> Type:
    data, axis = node.inputs[0], node.attrs.get("axis", 1)
    if data.shape is None:
        return Type(data.dtype, [None, None])
    return Type(data.dtype, [dims.volume(data.shape[:axis]), dims.volume(data.shape[axis:])])


@shape_rule("Squeeze")
def squeeze(node: Node, analysis: Analysis) -> Type:
    data, axes = node.inputs[0], facts.ints(node, "axes", ())
    if data.shape is None or axes is None:
        return Type(data.dtype)
    if not axes:
        decided = all(size == 1 or dims.differ(size, 1) for size in data.shape)
        omitted = facts.argument(node, "axes") is None
        return Type(data.dtype, [s for s in data.shape if s != 1] if decided and omitted else None)
    gone = {axis_in(axis, len(data.shape)) for axis in axes}
    for axis in sorted(gone):
        analysis.require_equal(data.shape[axis], 1)
    return Type(data.dtype, [size for axis, size in enumerate(data.shape) if axis not in gone])


@shape_rule("Unsqueeze")
def unsqueeze(node: Node, _: Analysis) -> Type:
    data, axes = node.inputs[0], facts.ints(node, "axes")
    if data.shape is None or axes is None:
        return Type(data.dtype)
    sizes = list(data.shape)
    for axis in sorted(axis_in(axis, len(data.shape) + len(axes)) for axis in axes):
        sizes.insert(axis, 1)
    return Type(data.dtype, sizes)


@shape_rule("Transpose")
def transpose(node: Node, _: Analysis) -> Type:
    data, perm = node.inputs[0], facts.permutation(node)
    if perm is not None and sorted(perm) != list(range(len(perm))):
        raise ValueError("not a permutation")
    if perm is None or data.shape is None:
        return Type(data.dtype, None if perm is None else [None] * len(perm))
    if len(perm) != len(data.shape):
        raise Impossible
    return Type(data.dtype, [data.shape[axis] for axis in perm])


@shape_rule("Expand")
def expand(node: Node, _: Analysis) -> Type:
    data, target = node.inputs[0], items(node.inputs[1])
    return Type(
        data.dtype, None if target is None else broadcast_shapes([data.shape, tuple(target)])
    )


@shape_rule("Tile")
def tile(node: Node, _: Analysis) -> Type:
    data, repeats = node.inputs[0], items(node.inputs[1])
    if data.shape is None or repeats is None:
        return Type(data.dtype, unknown_sizes(data))
    return Type(data.dtype, [size * count for size, count in zip(data.shape, repeats, strict=True)])


@shape_rule("Concat")
def concat(node: Node, _: Analysis) -> Type:
    """onnxruntime doesn't compare the shape of an empty input, so only a filled one is a model."""
    dtype = next((value.dtype for value in node.inputs if value.dtype), dtypes.UNKNOWN)
    shapes = [value.shape for value in node.inputs if value.shape is not None]
    if len({len(shape) for shape in shapes}) != 1:
        return Type(dtype)
    axis, complete = (
        axis_in(node.attrs.get("axis", 1), len(shapes[0])),
        len(shapes) == len(node.inputs),
    )
    sizes: list[Dim | None] = [
        column[0] if all(size == column[0] for size in column) else None
        for column in zip(*shapes, strict=True)
    ]
    if not complete or None in sizes[:axis] + sizes[axis + 1 :]:
        filled = next((shape for shape in shapes if all(map(dims.positive, shape))), None)
        if filled is None and not complete:
            return Type(dtype)
        sizes = list(filled or sizes)
    sizes[axis] = dims.add_up(shape[axis] for shape in shapes) if complete else None
    usual = [None if each == axis else size for each, size in enumerate(shapes[0])]
    return Type(dtype, sizes, about=usual)


@shape_rule("Split")
def split(node: Node, _: Analysis) -> list[Type]:
    data, count = node.inputs[0], len(node.outputs)
    if data.shape is None:
        return [Type(data.dtype)] * count
    axis = axis_in(node.attrs.get("axis", 0), len(data.shape))
    total = data.shape[axis]
    parts: Sizes = argument_items(node, "split") or [None] * count
    if facts.argument(node, "split") is None:
        each = dims.floor_divide(total + (count - 1), count)
        parts = [each] * (count - 1) + [total - each * (count - 1)]
    return [Type(data.dtype, [*data.shape[:axis], part, *data.shape[axis + 1 :]]) for part in parts]


@shape_rule("Pad")
def pad(node: Node, _: Analysis) -> Type:
    data, pads = node.inputs[0], argument_items(node, "pads")
    axes = facts.ints(node, "axes", tuple(range(data.rank or 0)))
    if data.shape is None or pads is None or axes is None or len(pads) != 2 * len(axes):
        return Type(data.dtype, unknown_sizes(data))
    sizes = list(data.shape)
    for index, axis in enumerate(axes):
        sizes[axis] += pads[index] + pads[index + len(axes)]
    return Type(data.dtype, sizes)


@shape_rule("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node, _: Analysis) -> Type:
    data, block = node.inputs[0], node.attrs["blocksize"]
    if data.shape is None:
        return Type(data.dtype, [None] * 4)
    batch, channels, *space = data.shape
    if node.op == "DepthToSpace":
        sizes = [dims.floor_divide(channels, block**2), *(size * block for size in space)]
    else:
        sizes = [channels * block**2, *(dims.floor_divide(size, block) for size in space)]
    return Type(data.dtype, [batch, *sizes])
