"""A convolution of upsampled maps, as in a feature pyramid, done on the rows before they repeat."""

from functools import reduce
from typing import Any

import numpy as np

from graphopt.analysis import resizes
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.save_work.channels import channel_count, is_dense
from graphopt.passes.save_work.resize_last import (
    is_pointwise,
    repeated,
    resized_like,
    spatial_resize,
)
from graphopt.passes.save_work.windows import TO_THE_END

_IMAGE_RANK = 4


@rule("Conv", since=7, if_faster=True)
def convolve_parts_before_resize(node: Node, build: Builder) -> Value | None:
    """Conv(Concat(Resize(a), b), w[O, C, 1, 1]) -> Resize(Conv(a, wa)) + Conv(b, wb)"""
    parts = _parts(node) if is_pointwise(node) else []
    if len(parts) < 2 or not any(map(spatial_resize, parts)):
        return None
    terms = []
    for index, (part, weight) in enumerate(_with_weights(node, parts)):
        resize, bias = spatial_resize(part), None if index else node.input(2)
        term = _convolved(build, node, resize.inputs[0] if resize else part, weight, bias)
        terms.append(resized_like(build, resize, term) if resize else term)
    return None if None in terms else reduce(build.Add, terms)


@rule("Conv", since=7, if_faster=True)
def convolve_rows_before_resize(node: Node, build: Builder) -> Value | None:
    """Each row of the kernel meets each row of the map once. The results are repeated and shifted.

    Taken again, it does the same for the columns. No weights are added up or padded with zeros,
    so infinities give what they gave.
    """
    parts = _parts(node)
    repeats = {part: _repeats(part) for part in parts}
    stretched = [axis for axis in (2, 3) if any(each[axis] > 1 for each in repeats.values())]
    axis = next((axis for axis in stretched if _slides_by_one(node, axis)), None)
    if axis is None:
        return None
    bias, shifted, plain = node.input(2), [], []
    for part, weight in _with_weights(node, parts):
        if repeats[part][axis] == 1:
            plain.append(_convolved(build, node, part, weight, bias))
        else:
            shifted.append(_by_rows(build, node, part, weight, bias, axis))
        bias = None
    before, after = _pads(node)[axis - 2 :: 2]
    reach = (node.inputs[1].shape or ())[axis] - 1
    span = {"starts": [reach - before], "ends": [after - reach or TO_THE_END], "axes": [axis]}
    return reduce(build.Add, [*plain, build.Slice(reduce(build.Add, shifted), **span)])


def _by_rows(
    build: Builder, node: Node, part: Value, weight: Array, bias: Value | None, axis: int
) -> Value:
    """The convolution with as much padding along the axis as its kernel can span."""
    assert part.producer is not None
    across, count, taps = _repeats(part), len(weight), weight.shape[axis]
    along = [across[axis] if each == axis else 1 for each in range(_IMAGE_RANK)]
    across[axis] = 1
    rows, pads = repeated(build, part.producer.inputs[0], across), _pads(node)
    pads[axis - 2 :: 2] = 0, 0
    ones, terms = build.constant(np.ones((count, 1, 1, 1), np.float32), name="ones"), []
    for tap in range(taps):
        row = _convolved(build, node, rows, weight.take([tap], axis), None, pads=pads)
        shift = [0] * len(pads)
        shift[axis - 2 :: 2] = taps - 1 - tap, tap
        # A convolution that only pads can stay in blocks of channels, and takes in the Add.
        operands = repeated(build, row, along), ones, None if tap else bias
        terms.append(build.Conv(*operands, group=count, pads=shift))
    return reduce(build.Add, terms)


def _parts(convolution: Node) -> list[Value]:
    """The maps whose channels it reads, in order. None of them, if it can't be taken apart."""
    data = convolution.inputs[0]
    if data.rank != _IMAGE_RANK or data.dtype != dtypes.FLOAT or not is_dense(convolution):
        return []
    concat = data.made_by("Concat")
    parts = concat.inputs if concat is not None and concat.attrs.get("axis") in (1, -3) else [data]
    return parts if all(map(channel_count, parts)) else []


def _with_weights(convolution: Node, parts: list[Value]) -> list[tuple[Value, Array]]:
    weight = convolution.inputs[1].array
    assert weight is not None
    ends = np.cumsum([channel_count(part) or 0 for part in parts])
    return list(zip(parts, np.split(weight, ends[:-1], axis=1), strict=True))


def _convolved(
    build: Builder, node: Node, x: Value, weight: Array, bias: Value | None, **changes: Any
) -> Value:
    named = build.constant(np.ascontiguousarray(weight), name=node.inputs[1].name)
    return build.like(node, [x, named, bias], kernel_shape=None, **changes).output


def _repeats(part: Value) -> list[int]:
    resize = spatial_resize(part)
    return (resize and resizes.repeats(resize)) or [1] * _IMAGE_RANK


def _pads(convolution: Node) -> list[int]:
    return list(convolution.attrs.get("pads") or [0] * 4)


def _slides_by_one(convolution: Node, axis: int) -> bool:
    """With a kernel of several rows, each of whose windows meets the image."""
    attrs, taps = convolution.attrs, (convolution.inputs[1].shape or ())[axis]
    steps = (*attrs.get("strides", ()), *attrs.get("dilations", ()))
    if set(steps) - {1} or attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    return isinstance(taps, int) and taps > max(1, *_pads(convolution)[axis - 2 :: 2])
