"""Convolutions. Filters are laid out as ONNX wants them, whatever the data's layout."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Value
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Convert, Result, converts
from graphopt.paddle.emitter import Emitter, fixed_size, rank

_CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d")


def channels_first(
    slot: str, attribute: str = "data_format"
) -> Callable[[Callable[[Call, Emitter, Value], Value]], Convert]:
    """The function takes and gives channels first, whichever layout the attribute names."""

    def decorate(layer: Callable[[Call, Emitter, Value], Value]) -> Convert:
        @wraps(layer)
        def convert(op: Call, b: Emitter) -> Result:
            if not op.channels_last(attribute):
                return layer(op, b, op.input(slot))
            return b.move_axis(layer(op, b, b.move_axis(op.input(slot), -1, 1)), 1, -1)

        return convert

    return decorate


def per_axis(op: Call, name: str, count: int) -> list[int]:
    numbers = op.integers(name, [1] * count)
    if len(numbers) != count or min(numbers) < 1:
        raise op.unsupported(name)
    return numbers


def window_pads(op: Call, x: Value, kernel: list[int], strides: list[int]) -> list[int] | None:
    """In ONNX's order. None is SAME padding that depends on a size from the run."""
    count, given = len(kernel), op.integers("paddings", [0] * len(kernel))
    algorithm = op.choice("padding_algorithm", ("EXPLICIT", "SAME", "VALID"), "EXPLICIT")
    if algorithm == "VALID":
        return [0] * 2 * count
    if algorithm == "EXPLICIT":
        if len(given) not in (count, 2 * count) or min(given) < 0:
            raise op.unsupported("paddings")
        return given * 2 if len(given) == count else given[::2] + given[1::2]
    totals = []
    for size, extent, stride in zip((x.shape or ())[2:], kernel, strides, strict=True):
        if not isinstance(size, int) and 1 not in (stride, extent):
            return None
        last = (size - 1) % stride + 1 if isinstance(size, int) else 1
        totals.append(max(extent - last, 0))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def same_pads(b: Emitter, x: Value, kernel: list[int], strides: list[int]) -> Value:
    """For all axes, as Pad takes them."""
    last = b.Add(b.Mod(b.Sub(b.Shape(x, start=2), 1), b.ints(strides)), 1)
    totals = b.Max(b.Sub(b.ints(kernel), last), 0)
    return b.vector(0, 0, b.Div(totals, 2), 0, 0, b.Div(b.Add(totals, 1), 2))


def _geometry(op: Call, x: Value) -> dict[str, Any]:
    weights, count = op.input("Filter"), rank(x) - 2
    kernel = [fixed_size(weights, 2 + axis) for axis in range(count)]
    strides, dilations = per_axis(op, "strides", count), per_axis(op, "dilations", count)
    # Paddle drops the dilation under SAME.
    same = op.attr("padding_algorithm", "") == "SAME"
    return {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": [1] * count if same else dilations,
        "pads": window_pads(op, x, kernel, strides),
        "group": max(op.integer("groups", 1), 1),
    }


@converts(*_CONVOLUTIONS, out="Output", lod="Input")
@channels_first("Input")
def convolution(op: Call, b: Emitter, x: Value) -> Value:
    attrs = _geometry(op, x)
    if attrs["pads"] is None:
        x = b.Pad(x, pads=same_pads(b, x, attrs["kernel_shape"], attrs["strides"]))
    return b.Conv(x, op.input("Filter"), **attrs)


@converts(*(f"{name}_transpose" for name in _CONVOLUTIONS), out="Output", lod="Input")
@channels_first("Input")
def transposed_convolution(op: Call, b: Emitter, x: Value) -> Value:
    attrs, extra = _geometry(op, x), op.integers("output_padding", [])
    if attrs["pads"] is None:
        raise GraphoptError("SAME padding with a stride needs an input of fixed size")
    if not op.has("output_size"):
        return b.ConvTranspose(x, op.input("Filter"), output_padding=extra or None, **attrs)
    # Any size that is allowed is part of the largest.
    most = [stride - 1 for stride in attrs["strides"]]
    y = b.ConvTranspose(x, op.input("Filter"), output_padding=most, **attrs)
    axes = list(range(2, rank(x)))
    return b.Slice(y, starts=[0] * len(axes), ends=op.vector("output_size"), axes=axes)


def on_all_axes(b: Emitter, pads: list[int]) -> Value:
    half = len(pads) // 2
    return b.ints([0, 0, *pads[:half], 0, 0, *pads[half:]])


def _patches(b: Emitter, x: Value, kernel: list[int], steps: list[int], gaps: list[int]) -> Value:
    """[batch, channel, kernel row, row, kernel column, column]"""
    for axis in (1, 0):
        reach = gaps[axis] * (kernel[axis] - 1)
        firsts = b.Range(0, b.Sub(b.scalar(b.size(x, 2 + axis)), reach), steps[axis])
        taps = b.Unsqueeze(b.Mul(b.count_to(kernel[axis]), gaps[axis]), axes=[1])
        x = b.Gather(x, b.Add(taps, firsts), axis=2 + axis)
    return x


@converts("unfold", out="Y")
def unfold(op: Call, b: Emitter) -> Result:
    x = b.Pad(op.input(), pads=on_all_axes(b, op.integers("paddings")))
    sizes = (per_axis(op, name, 2) for name in ("kernel_sizes", "strides", "dilations"))
    y = b.Transpose(_patches(b, x, *sizes), perm=[0, 1, 2, 4, 3, 5])
    return b.reshape(y, b.size(y, 0), b.product(b.sizes(y, 1, 4)), b.product(b.sizes(y, 4)))


@converts("im2sequence")
def image_to_sequence(op: Call, b: Emitter) -> Result:
    """Each image becomes the sequence of its patches."""
    op.ignore("out_stride")
    x = b.Pad(op.input(), pads=on_all_axes(b, op.integers("paddings", [0] * 4)))
    patches = _patches(b, x, per_axis(op, "kernels", 2), per_axis(op, "strides", 2), [1, 1])
    y = b.Transpose(patches, perm=[0, 3, 5, 1, 2, 4])
    offsets = b.Mul(b.count_to(b.Add(b.vector(b.size(y, 0)), 1)), b.product(b.sizes(y, 1, 3)))
    return Dense(b.Flatten(y, axis=3), (offsets,))
