"""ConvTranspose as a Conv with a channel for each phase of the stride, and a shuffle."""

from collections.abc import Sequence

import numpy as np

from graphopt.analysis.rounding import rounding_matters
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.save_work.sequences_as_images import prefers_images, with_height
from graphopt.passes.save_work.windows import (
    TO_THE_END,
    Window,
    attributes_of,
    has_finite_weight,
    windows_of,
)


@rule("ConvTranspose", since=10, if_faster=True)
def convolve_phases(node: Node, build: Builder) -> Value | None:
    """ConvTranspose(x, w) with stride s -> Conv(x, s phases of w), interleaved and cropped"""
    windows, weight, bias = windows_of(node), node.inputs[1].tensor, node.input(2)
    if windows is None or weight is None or (bias is not None and bias.tensor is None):
        return None
    # Shorter phases would need zero weights, which would spread a NaN or an infinity.
    if any(window.taps % window.stride or window.dilation > 1 for window in windows):
        return None
    groups, extra = (
        node.attrs.get("group", 1),
        node.attrs.get("output_padding") or [0] * len(windows),
    )
    if groups < 1 or weight.shape[0] % groups or len(extra) != len(windows) or min(extra) < 0:
        return None
    if node.inputs[0].rank != len(weight.shape) or not has_finite_weight(node):
        return None
    phased, crops = zip(*map(_phased, windows, extra), strict=True)
    if any(min(window.before, window.after) < 0 for window in phased):
        return None
    if rounding_matters(node.output, build):
        return None
    strides = [window.stride for window in windows]
    phases = _phases(weight.numpy(), strides, groups)
    operands = [node.inputs[0], build.constant(phases, name=node.inputs[1].name)]
    channels = weight.shape[1] * groups
    if bias is not None and bias.array is not None:
        operands.append(build.constant(bias.array.repeat(len(phases) // channels), name=bias.name))
    result = _convolved(operands, phased, groups, build)
    return _cropped(_interleaved(result, len(phases), strides, build), crops, build)


def _phased(window: Window, extra: int) -> tuple[Window, tuple[int, int]]:
    """The Conv's window, and what is then too much on each side."""
    taps = window.taps // window.stride
    whole, rest = divmod(window.before, window.stride)
    last_whole, last_rest = divmod(window.after - extra, window.stride)
    return Window(taps, before=taps - 1 - whole, after=taps - 1 - last_whole), (rest, last_rest)


def _phases(weight: Array, strides: Sequence[int], groups: int) -> Array:
    """[in, out, taps * stride] -> [out * stride, in, taps], with the taps reversed."""
    inputs, outputs, *kernel = weight.shape
    taps = [size // stride for size, stride in zip(kernel, strides, strict=True)]
    paired = [size for pair in zip(taps, strides, strict=True) for size in pair]
    split = weight.reshape(groups, inputs // groups, outputs, *paired)
    tap_axes, phase_axes = range(3, split.ndim, 2), range(4, split.ndim, 2)
    ordered = np.flip(split, tuple(tap_axes)).transpose(0, 2, *phase_axes, 1, *tap_axes)
    return np.ascontiguousarray(ordered).reshape(-1, inputs // groups, *taps)


def _convolved(
    operands: Sequence[Value], windows: Sequence[Window], groups: int, build: Builder
) -> Value:
    group = groups if groups > 1 else None
    if len(windows) > 1 or not prefers_images(build):
        return build.Conv(*operands, group=group, **attributes_of(windows))
    images = [with_height(value, build) for value in operands]
    image = build.Conv(*images, group=group, **attributes_of([Window(), *windows]))
    return build.Squeeze(image, axes=[2])


def _interleaved(x: Value, channels: int, strides: Sequence[int], build: Builder) -> Value:
    """[N, C * s, L] -> [N, C, L * s], one axis at a time, which is how a Transpose is quick.

    The sizes are computed, since a Reshape can't find a -1 in an empty batch. They are not joined
    by a Concat, for which a runtime may put that -1 back.
    """
    rank = 2 + len(strides)

    def factors(place: int, factor: int) -> Value:
        return build.ints([factor if axis == place else 1 for axis in range(rank)])

    shape, sizes = build.Shape(x), list(x.shape or ())
    for axis, stride in reversed(list(enumerate(strides, 2))):
        if stride > 1:
            channels //= stride
            doubled = build.Gather(shape, build.ints([0, 1, *range(1, rank)]))
            apart = build.Div(doubled, build.ints([1, stride, channels, *(1 for _ in strides)]))
            order = [0, 1, *range(3, axis + 2), 2, *range(axis + 2, rank + 1)]
            x = build.Reshape(x, apart)
            # A Conv's result is never empty, which inference learns only once the edit is made.
            x.shape = (sizes[0], channels, stride, *sizes[2:])
            x = build.Transpose(x, perm=order)
            shape = build.Mul(build.Div(shape, factors(1, stride)), factors(axis, stride))
            sizes[1], sizes[axis] = channels, sizes[axis] * stride
            x = build.Reshape(x, shape)
            x.shape = tuple(sizes)
    return x


def _cropped(x: Value, crops: Sequence[tuple[int, int]], build: Builder) -> Value:
    cuts = [(a, -b or TO_THE_END, axis) for axis, (a, b) in enumerate(crops, 2) if a or b]
    if not cuts:
        return x
    starts, ends, axes = zip(*cuts, strict=True)
    return build.Slice(x, starts=starts, ends=ends, axes=axes)
