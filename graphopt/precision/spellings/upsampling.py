"""Enlarges images of integers. Those run with their channels last, so whole pixels are copied.

The runtime cancels the Transposes here against its own.
"""

from graphopt.analysis import resizes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.precision.regions.roles import channels_of

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def repeated(build: Builder, image: Value, resize: Node) -> Value:
    """What a Resize does that only repeats pixels."""
    *_, down, across = resizes.repeats(resize) or (1, 1)
    pixels = build.Transpose(image, perm=_TO_LAST)
    shape = build.Mul(build.Shape(pixels), build.ints([1, down, across, 1]))
    for repeats in ([1, 1, 1, across], [1, 1, down, 1]):
        pixels = build.Tile(pixels, build.ints(repeats)) if max(repeats) > 1 else pixels
    return _as_image(build, pixels, shape, resize.output)


def as_blocks(build: Builder, taps: Value, layer: Node) -> Value:
    """[N, down * across * C, H, W] -> [N, C, H * down, W * across], for a ConvTranspose."""
    down, across = layer.attrs.get("strides", (1, 1))
    pixels = build.Transpose(taps, perm=_TO_LAST)
    shape = build.Mul(build.Shape(pixels), build.ints([1, down, across, 1]))
    shape = build.Div(shape, build.ints([1, 1, 1, down * across]))
    blocks = build.Reshape(pixels, shape=[0, 0, 0, down, across * channels_of(layer.output)])
    return _as_image(build, build.Transpose(blocks, perm=[0, 1, 3, 2, 4]), shape, layer.output)


def _as_image(build: Builder, pixels: Value, shape: Value, like: Value) -> Value:
    """The second Reshape tells the runtime the rank, without which it keeps the channels first."""
    pixels = build.Reshape(pixels, shape)
    pixels.pinned = True
    pixels = build.Reshape(pixels, shape=[0, 0, 0, channels_of(like)])
    return build.Transpose(pixels, perm=_TO_FIRST)
