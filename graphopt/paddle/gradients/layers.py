"""Derivatives of products, convolutions, pools and normalizing layers."""

import math

from graphopt.ir.graph import Node, Value
from graphopt.paddle.emitter import Emitter, fixed_size, rank
from graphopt.paddle.gradients.backward import derivative, unbroadcast
from graphopt.paddle.gradients.movement import summed_at


@derivative("MatMul")
def matmul(b: Emitter, node: Node, g: Value, index: int) -> Value:
    x, y = node.inputs
    if rank(y) == 1:
        y, g = b.Unsqueeze(y, axes=[1]), b.Unsqueeze(g, axes=[-1])
    if rank(x) == 1:
        x, g = b.Unsqueeze(x, axes=[0]), b.Unsqueeze(g, axes=[-2])
    if index == 0:
        found = b.MatMul(g, b.move_axis(y, -1, -2))
        found = unbroadcast(b, found, x) if rank(y) > 2 else found
    elif rank(y) == 2:
        x, g = (b.Flatten(each, axis=-1) if rank(each) > 2 else each for each in (x, g))
        found = b.MatMul(b.move_axis(x, -1, -2), g)
    else:
        found = unbroadcast(b, b.MatMul(b.move_axis(x, -1, -2), g), y)
    return b.flat(found) if rank(node.inputs[index]) == 1 else found


def _spread(b: Emitter, g: Value, weights: Value, x: Value, node: Node, groups: int) -> Value:
    """Each result gives back to its window. Pads are cut off, and what no window reached is 0."""
    count = rank(x) - 2
    attrs = {name: node.attrs.get(name) for name in ("strides", "dilations")}
    wide = b.ConvTranspose(g, weights, group=groups, **attrs)
    before = b.ints(node.attrs.get("pads", (0,) * count)[:count])
    after = b.Sub(b.Add(b.Shape(x, start=2), before), b.Shape(wide, start=2))
    return b.Pad(wide, pads=b.vector(0, 0, b.Neg(before), 0, 0, after))


def _filter_gradient(b: Emitter, x: Value, g: Value, node: Node) -> Value:
    """A convolution of `x` with `g` in which batch and channels have changed places."""
    attrs, weights = node.attrs, node.inputs[1]
    groups, channels, count = attrs["group"], fixed_size(weights, 1), rank(x) - 2
    if groups == 1:
        swapped = b.move_axis(x, 0, 1)
    else:
        grouped = b.reshape(x, b.size(x, 0), groups, channels, *b.sizes(x, 2))
        grouped = b.Transpose(grouped, perm=[2, 1, 0, *range(3, count + 3)])
        swapped = b.reshape(grouped, channels, b.product([groups, b.size(x, 0)]), *b.sizes(x, 2))
    steps = {"strides": attrs["dilations"], "dilations": attrs["strides"]}
    wide = b.Conv(swapped, b.move_axis(g, 0, 1), group=groups, pads=attrs.get("pads"), **steps)
    axes = list(range(2, count + 2))
    found = b.Slice(wide, starts=[0] * count, ends=list(attrs["kernel_shape"]), axes=axes)
    return b.move_axis(found, 0, 1)


@derivative("Conv")
def convolution(b: Emitter, node: Node, g: Value, index: int) -> Value:
    x, weights = node.inputs
    if index == 0:
        return _spread(b, g, weights, x, node, node.attrs["group"])
    return _filter_gradient(b, x, g, node)


@derivative("ConvTranspose")
def transposed_convolution(b: Emitter, node: Node, g: Value, index: int) -> Value:
    x, weights = node.inputs
    if index == 1:
        return _filter_gradient(b, g, x, node)
    return b.Conv(g, weights, **(node.attrs | {"output_padding": None}))


@derivative("MaxPool")
def max_pool(b: Emitter, node: Node, g: Value, _: int) -> Value:
    winners = b.node("MaxPool", node.inputs, node.attrs, outputs=2).outputs[1]
    return summed_at(b, node.inputs[0], winners, g)


@derivative("GlobalMaxPool")
def global_max_pool(b: Emitter, node: Node, g: Value, _: int) -> Value:
    planes = b.Flatten(node.inputs[0], axis=2)
    wins = b.Equal(b.ArgMax(planes, axis=1), b.count_to(b.size(planes, 1)))
    return b.reshape_like(b.Where(wins, b.Flatten(g, axis=2), 0), node.inputs[0])


@derivative("AveragePool")
def average_pool(b: Emitter, node: Node, g: Value, _: int) -> Value:
    """In a training program, the converter pads before the pool and not in it."""
    x, kernel = node.inputs[0], node.attrs["kernel_shape"]
    weights = b.full(1 / math.prod(kernel), x.dtype, fixed_size(x, 1), 1, *kernel)
    return _spread(b, g, weights, x, node, fixed_size(x, 1))


@derivative("Resize")
def resize(b: Emitter, node: Node, g: Value, _: int) -> Value:
    """Resizing an identity matrix shows how much of each element goes where."""
    x, scales = node.inputs[0], node.input(2)
    for axis in range(2, rank(x)):
        count = b.count_to(b.size(x, axis))
        identity = b.cast(b.Equal(b.Unsqueeze(count, axes=[1]), count), x.dtype)
        if scales is None:
            target = [None, b.vector(b.size(g, axis), b.size(x, axis))]
        else:
            target = [b.Gather(scales, b.ints([axis, 0]))]
        shares = b.like(node, [identity, None, *target]).output
        g = b.move_axis(b.MatMul(b.move_axis(g, axis, -1), shares), -1, axis)
    return g


@derivative("LayerNormalization", "InstanceNormalization", "BatchNormalization")
def normalization(b: Emitter, node: Node, g: Value, index: int) -> Value:
    x, per_channel = node.inputs[0], node.op != "LayerNormalization"
    scale, _, *stored = (b.aligned(v, 1, rank(x)) if per_channel else v for v in node.inputs[1:])
    axes = list(range(node.attrs.get("axis", 2), rank(x)))
    centered = b.Sub(x, stored[0] if stored else b.ReduceMean(x, axes=axes))
    variance = stored[1] if stored else b.ReduceMean(b.Mul(centered, centered), axes=axes)
    deviation = b.Sqrt(b.Add(variance, node.attrs["epsilon"]))
    normal = b.Div(centered, deviation)
    if index:
        total = unbroadcast(b, b.Mul(g, normal) if index == 1 else g, scale, x)
        return b.flat(total) if per_channel else total
    g = b.Mul(g, scale)
    if not stored:
        along = b.Mul(normal, b.ReduceMean(b.Mul(g, normal), axes=axes))
        g = b.Sub(b.Sub(g, b.ReduceMean(g, axes=axes)), along)
    return b.Div(g, deviation)
