"""Ways to lay out one tensor, and the nodes that lead from one to another.

A layout lists, for each axis, which axis of a reference tensor it is. Axes of size 1 hold no order,
so they are all None: [N, C, 1, W] is (0, 1, None, 3), and [N, W, C] of the same data is (0, 3, 1).
"""

from itertools import pairwise

import numpy as np

from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.passes.reshaping import constant_target, reshaped

Layout = tuple[int | None, ...]
Permutation = tuple[int, ...]


def shape_of(value: Value) -> Shape:
    assert value.shape is not None
    return value.shape


def layout_of(shape: Shape) -> Layout:
    """The layout of the reference tensor itself."""
    return tuple(None if size == 1 else axis for axis, size in enumerate(shape))


def order(layout: Layout) -> Permutation:
    """Layouts of equal order hold the same bytes."""
    return tuple(axis for axis in layout if axis is not None)


def sizes(layout: Layout, shape: Shape) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in layout)


def inverse(perm: Permutation) -> Permutation:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def permutation_between(source: Layout, target: Layout) -> Permutation:
    """For layouts of one rank. Axes of size 1 keep their order."""
    units = (place for place, axis in enumerate(source) if axis is None)
    return tuple(next(units) if axis is None else source.index(axis) for axis in target)


def route(source: Layout, target: Layout, shape: Shape) -> list[tuple[Layout, Layout]]:
    """The steps from one layout to another, each of which is one node."""
    if source == target:
        return []
    if len(source) == len(target) or is_view(source, target, shape):
        return [(source, target)]
    middle = [*target, *[None] * (len(source) - len(target))]
    while len(middle) > len(source):
        middle.remove(None)
    return list(pairwise((source, tuple(middle), target)))


def is_view(source: Layout, target: Layout, shape: Shape) -> bool:
    """Whether one Squeeze, Unsqueeze or Reshape is enough."""
    if order(source) != order(target):
        return False
    short, long = sorted((source, target), key=len)
    rest = iter(long)
    if all(axis in rest for axis in short):
        return True
    return constant_target(sizes(source, shape), sizes(target, shape)) is not None


def convert(build: Builder, value: Value, source: Layout, target: Layout, shape: Shape) -> Value:
    """`value`, which has the layout `source` of a tensor of `shape`, in the layout `target`."""
    for start, end in route(source, target, shape):
        new = None
        if is_view(start, end, shape):
            value.shape = sizes(start, shape)  # under the same symbols as the target
            new = reshaped(build, value, sizes(end, shape))
        value = new or build.Transpose(value, perm=permutation_between(start, end))
    return value


def convert_constant(build: Builder, constant: Value, target: Layout) -> Value:
    array = constant.array
    assert array is not None
    units = tuple(axis for axis in range(array.ndim) if axis not in target)
    new_shape = [1 if axis is None else array.shape[axis] for axis in target]
    moved = np.ascontiguousarray(array.transpose(order(target) + units)).reshape(new_shape)
    return build.constant(moved, name=relaid_name(constant))


def relaid_name(value: Value) -> str:
    """The stem of the name for `value` in another layout."""
    return value.name.removesuffix("_relaid") + "_relaid"


def permuted_declaration(
    declared: ValueInfoProto | None, perm: Permutation
) -> ValueInfoProto | None:
    if declared is None:
        return None
    info = ValueInfoProto()
    info.CopyFrom(declared)
    sizes = declared.type.tensor_type.shape.dim
    if len(sizes) == len(perm):
        for dim, axis in zip(info.type.tensor_type.shape.dim, perm, strict=True):
            dim.CopyFrom(sizes[axis])
    return info
