"""The steps down of the operators that reshape, cut or pad."""

from typing import Any

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import OPEN_END
from graphopt.ir.tensor import Array
from graphopt.passes.opset.spelling.parts import size_of
from graphopt.passes.opset.steps import Steps, attribute, constant_ints, known, require

DOWN = Steps()


@DOWN.at(14, "Reshape")
def without_allowzero(node: Node, build: Builder) -> Node | Value | None:
    """A 0 meant the size that the input has on that axis, but -1 can come out as 0."""
    if not attribute(node, "allowzero"):
        return None
    data, shape = node.inputs
    items = shape.array if shape.elements is None else shape.elements
    sizes = [] if items is None else items.ravel().tolist()
    open_axes = [axis for axis, size in enumerate(sizes) if not _is_nonzero(size, build)]
    copies = [axis for axis in open_axes if (data.shape or ())[axis : axis + 1] == (sizes[axis],)]
    if items is not None and open_axes == copies:
        return build.like(node, allowzero=None)
    zeros = build.Cast(build.Equal(shape, build.ints(0)), to=dtypes.INT64)
    if len(open_axes) == 1 or -1 in sizes:  # beside a -1, no size may be 0
        return build.like(node, [data, build.Sub(shape, zeros)], allowzero=None)
    # The first 0 becomes -1. The others become 1, which broadcasts to 0.
    is_first = build.Equal(build.Mul(build.CumSum(zeros, build.ints(0)), zeros), build.ints(1))
    target = build.Where(is_first, build.ints(-1), build.Add(shape, zeros))
    thick = build.like(node, [data, target], allowzero=None)
    return build.Expand(thick.output, build.Sub(build.ints(1), zeros))


def _is_nonzero(size: dims.Dim, build: Builder) -> bool:
    return dims.differ(size, 0) or build.analysis.is_positive(size)


@DOWN.at(15, "Shape")
def whole_shape(node: Node, build: Builder) -> Node | Value | None:
    start, end = attribute(node, "start", 0), attribute(node, "end", OPEN_END[1])
    if (start, end) == (0, OPEN_END[1]):
        return build.like(node, start=None, end=None) if node.attrs else None
    return build.Slice(build.Shape(node.inputs[0]), starts=[start], ends=[end])


@DOWN.at(18, "Split")
def without_num_outputs(node: Node, build: Builder) -> Node | None:
    """The last part could not be shorter, unless the sizes were given."""
    data, count, axis = node.inputs[0], attribute(node, "num_outputs"), attribute(node, "axis", 0)
    if count is None:
        return None
    size = data.shape[axis] if data.shape else None
    if size is not None and dims.exact_quotient(size, count) is not None:
        return build.like(node, num_outputs=None)
    parts, rest = np.array([1] * (count - 1) + [1 - count]), np.array([0] * (count - 1) + [1])
    if isinstance(size, int):
        return build.like(node, num_outputs=None, split=-(-size // count) * parts + size * rest)
    length = size_of(build, data, axis)
    part = build.Div(build.Add(length, build.ints(count - 1)), build.ints(count))
    sizes = build.Add(build.Mul(part, build.ints(parts)), build.Mul(length, build.ints(rest)))
    return build.like(node, num_outputs=None, split=sizes)


@DOWN.at(18, "Pad")
def pad_all_axes(node: Node, build: Builder) -> Node | None:
    if (axes := node.input(3)) is None:
        return None
    nothing = np.zeros((2, known(node.inputs[0].rank, "rank")), np.int64)
    return build.like(node, axes=None, pads=for_all_axes(build, nothing, axes, node.inputs[1]))


@DOWN.at(19, "Pad")
def wrap_by_gathering(node: Node, build: Builder) -> Value | None:
    if attribute(node, "mode") != "wrap":
        return None
    data, pads = node.inputs[0], constant_ints(node.inputs[1], "padding")
    require(min(pads, default=0) >= 0, "it wraps and crops, which came with opset 19")
    count, given = len(pads) // 2, node.input(3)
    axes = range(count) if given is None else constant_ints(given, "list of axes")
    for axis, before, after in zip(axes, pads[:count], pads[count:], strict=True):
        if before or after:
            size = size_of(build, data, axis)
            end = build.Add(size, build.ints(after))
            places = build.Range(build.ints(-before), end, build.ints(1))
            data = build.Gather(data, build.Mod(places, size), axis=axis)
    return data if any(pads) else build.Identity(data)


def for_all_axes(build: Builder, defaults: Array, axes: Value, given: Value) -> Value:
    """A flat list: `defaults`, which has a column for each axis, with `given` at `axes`."""
    rows = len(defaults)
    if axes.array is not None and given.array is not None:
        table: Any = defaults.copy()
        table[:, axes.array] = given.array.reshape(rows, -1)
        return build.constant(table.ravel())
    places = build.Expand(axes, build.ints([rows, 1]))
    table = build.ScatterElements(defaults, places, build.Reshape(given, shape=[rows, -1]), axis=1)
    return build.Reshape(table, shape=[-1])
