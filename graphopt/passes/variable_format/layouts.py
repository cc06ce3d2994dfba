"""Ways to lay out one tensor, and the nodes that lead from one to another.

A layout lists, for each axis, which axis of a reference tensor it is. Axes of size 1 hold no order,
so they are all None: [N, C, 1, W] is (0, 1, None, 3), and [N, W, C] of the same data is (0, 3, 1).
"""

from itertools import pairwise

import numpy as np

from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Shape
from graphopt.ir.graph import Value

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
    return bool(_added_axes(source, target) or _added_axes(target, source)) or (
        _reshape_target(source, target, shape) is not None
    )


def convert(build: Builder, value: Value, source: Layout, target: Layout, shape: Shape) -> Value:
    """`value`, which has the layout `source` of a tensor of `shape`, in the layout `target`."""
    for start, end in route(source, target, shape):
        if not is_view(start, end, shape):
            value = build.Transpose(value, perm=permutation_between(start, end))
        elif axes := _added_axes(start, end):
            value = build.Unsqueeze(value, axes=axes)
        elif axes := _added_axes(end, start):
            value = build.Squeeze(value, axes=axes)
        else:
            value = build.Reshape(value, shape=_reshape_target(start, end, shape))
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


def _added_axes(short: Layout, long: Layout) -> list[int]:
    """The axes whose insertion turns `short` into `long`, if that is all that differs."""
    added: list[int] = []
    for place, axis in enumerate(long):
        index = place - len(added)
        if index >= len(short) or short[index] != axis:
            added.append(place)
    fits = len(long) - len(added) == len(short) and all(long[place] is None for place in added)
    return added if fits else []


def _reshape_target(source: Layout, target: Layout, shape: Shape) -> list[int] | None:
    wanted = sizes(target, shape)
    entries = [
        size if isinstance(size, int) and size else 0 if source[at : at + 1] == (axis,) else -1
        for at, (axis, size) in enumerate(zip(target, wanted, strict=True))
    ]
    # A -1 can't be worked out beside an empty size.
    others = (size for size, entry in zip(wanted, entries, strict=True) if entry != -1)
    if -1 in entries and (entries.count(-1) > 1 or not all(map(dims.positive, others))):
        return None
    return entries
