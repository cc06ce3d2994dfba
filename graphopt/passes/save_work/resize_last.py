"""Work on each pixel is done before an upsampling, where there are fewer pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.analysis import resizes
from graphopt.analysis.resizes import RESIZES
from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.save_work.channels import channel_count

_BY_PIXEL = (*facts.ELEMENTWISE, "BatchNormalization", "Softmax", "LogSoftmax")
_REACH = 3  # nodes, for an activation that is spelled out and reads its input twice


@rule("Conv", if_faster=True)
def convolve_before_resize(node: Node, build: Builder) -> Value | None:
    """Conv(Resize(x), w[O, C, 1, 1]) -> Resize(Conv(x, w))

    An interpolation is a weighted mean, so this holds in every mode.
    """
    resize = spatial_resize(node.inputs[0])
    if resize is None or not is_pointwise(node):
        return None
    return resized_like(
        build, resize, build.like(node, [resize.inputs[0], *node.inputs[1:]]).output
    )


@rule(*_BY_PIXEL, since=7, if_faster=True)
def work_before_resize(node: Node, build: Builder) -> Value | None:
    """f(Resize(x), g(Resize(y)), c) -> Resize(f(x, g(y), c)), if Resize only picks pixels"""
    found = _resizes_behind(node, build, _REACH) if (node.output.rank or 0) > 2 else []
    if not found or resizes.mode(found[0]) != "nearest" or not _are_alike(found):
        return None
    return resized_like(build, found[0], _before_resize(node, build))


def _resizes_behind(node: Node, build: Builder, reach: int) -> list[Node]:
    """The ones from which each pixel of the result follows; none if it needs anything else."""
    found: list[Node] = []
    for value in node.inputs:
        resize, maker = spatial_resize(value), value.made_by(*_BY_PIXEL)
        if resize is None and _is_same_everywhere(value, node):
            continue
        behind = _resizes_behind(maker, build, reach - 1) if maker and reach else []
        is_like_result = (value.dtype, value.rank) == (node.output.dtype, node.output.rank)
        if not is_like_result or not (resize or behind):
            return []
        found += [resize] if resize else behind
    return found if found and _is_by_pixel(node, build) else []


def _before_resize(node: Node, build: Builder) -> Value:
    def smaller(value: Value) -> Value:
        if resize := spatial_resize(value):
            return resize.inputs[0]
        if value.producer is None or _is_same_everywhere(value, node):
            return value
        return _before_resize(value.producer, build)

    return build.like(node, [smaller(value) for value in node.inputs]).output


def spatial_resize(value: Value) -> Node | None:
    resize = value.made_by(*RESIZES)
    return resize if resize is not None and resizes.is_spatial(resize) else None


def is_pointwise(convolution: Node) -> bool:
    kernel = (convolution.inputs[1].shape or ())[2:]
    steps = (*kernel, *convolution.attrs.get("strides", ()))
    return set(steps) == {1} and not any(convolution.attrs.get("pads", ()))


def resized_like(build: Builder, resize: Node, x: Value) -> Value | None:
    """`x` differs from the old input in its batch or its channels at most."""
    inputs: list[Any] = [x, *resize.inputs[1:]]
    sizes, old = resize.input(3), resize.inputs[0]
    if sizes is not None and (x.shape or ())[:2] != (old.shape or ())[:2]:
        before, after = channel_count(old), channel_count(x)
        if before is None or after is None or (x.shape or ())[0] != (old.shape or ())[0]:
            return None
        more = np.array([(after - before) * (axis == 1) for axis in resizes.resized_axes(resize)])
        known = sizes.array
        inputs[3] = build.Add(sizes, build.ints(more)) if known is None else known + more
    return build.like(resize, inputs).output


def repeated(build: Builder, x: Value, factors: Sequence[int]) -> Value:
    """Each element so many times along each axis."""
    if max(factors) == 1:
        return x
    if build.opset < 10:
        return build.Upsample(x, scales=[float(factor) for factor in factors])
    if build.opset == 10:
        return build.Resize(x, np.array(factors, np.float32))
    grid = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return upsampled(build, x, factors, mode="nearest", **grid)


def upsampled(build: Builder, x: Value, factors: Sequence[int], **attrs: str) -> Value:
    region = np.zeros(0, np.float32) if build.opset < 13 else None
    return build.Resize(x, region, np.array(factors, np.float32), **attrs)


def _are_alike(found: Sequence[Node]) -> bool:
    def description(resize: Node) -> tuple[object, ...]:
        space = (resize.inputs[0].shape or ())[2:]
        return space, resizes.repeats(resize) or (resize.op, resize.attrs, resize.inputs[1:])

    return all(description(resize) == description(found[0]) for resize in found[1:])


def _is_same_everywhere(operand: Value, node: Node) -> bool:
    if not operand.name or (node.op == "BatchNormalization" and operand is not node.inputs[0]):
        return True
    space = slice(2 - (node.output.rank or 0), None)
    return operand.shape is not None and dims.volume(operand.shape[space]) == 1


def _is_by_pixel(node: Node, build: Builder) -> bool:
    if node.op in facts.SOFTMAXES:
        return build.opset >= 13 and node.attrs.get("axis", -1) % (node.output.rank or 1) == 1
    return len(node.outputs) == 1 and bool(node.attrs.get("spatial", 1))
