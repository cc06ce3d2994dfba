"""Motifs of work that has a faster spelling: less of it, or in the form of a quicker kernel."""

import numpy as np

from tests.random_graphs import computing, moving
from tests.random_graphs.draft import F32

_CHANNELS = [1, 2, 3, 6, 8, 10, 14, 16, 18]
_GRIDS = ["half_pixel", "asymmetric", "asymmetric", "pytorch_half_pixel", "align_corners"]


def _learned(g, shape, terms):
    """Scaled so that a layer's results are no larger than its inputs."""
    return g.constant(g.numbers.normal(size=shape) / max(terms, 1) ** 0.5, g.float)


def _linear(g, x):
    width = g.choice([1, 4, 12])
    weight = _learned(g, [x.shape[-1], width], x.shape[-1])
    if x.rank == 2 and g.chance(40):
        return g.op("Gemm", x, weight, g.weight(g.choice([[width], [x.shape[0], 1], [1]])))
    y = g.op("MatMul", x, weight)
    return g.op("Add", y, g.weight([width])) if g.chance(60) else y


def _along_axis(g, x):
    op = g.choice(["Softmax", "LogSoftmax", "ReduceSum", *["LayerNormalization"] * (g.opset >= 17)])
    axis = g.axis(x.rank)
    if op == "LayerNormalization":
        return g.op(op, x, g.weight(x.shape[axis:]), axis=axis, epsilon=0.1)
    if op == "ReduceSum":
        return g.op(op, x, axes=[axis], keepdims=g.between(0, 1))
    return g.op(op, x, axis=axis)


def _activation(g, x):
    op = g.choice(["Relu", "Tanh", "Sigmoid", "LeakyRelu", "PRelu", "Pow"])
    if op == "Pow":
        return g.op(op, g.op("Tanh", x), g.constant(g.choice([2, 4, 5, 16]), x.dtype))
    return g.op(op, x, *[computing.operand(g, x)] * (op == "PRelu"))


def _with_other(g, x):
    sizes = [1 if x.varies(axis) or g.chance(40) else size for axis, size in enumerate(x.shape)]
    other = g.input(sizes[g.between(0, 1) :]) if g.chance(60) else _activation(g, x)
    return g.op(g.choice(["Add", "Mul"]), x, other)


def _rowwise(g, x):
    steps = [_linear, _linear, _along_axis, _activation, _with_other, computing.affine]
    for _ in range(g.between(1, 3)):
        x = g.choice([*steps, moving.view, moving.transpose])(g, x) if x.rank else x
    return x


def _rows(g):
    return g.input([g.choice([1, 2, "N"]), g.choice([9, "M", "K"]), 6][g.choice([0, 0, 1]) :])


def _select(g, x):
    if x.rank and g.chance(50):
        moving.cut(g, x)
    else:
        indices = g.choice([0, -1, [0], [-1, 0], [[0], [0]], []])
        g.op("Gather", x, indices, axis=g.axis(x.rank))


def _reduce(g, x):
    op = g.choice(["ReduceMean", "ReduceSum"])
    g.op(op, x, axes=g.axes(x.rank), keepdims=g.between(0, 1))


def selection(g):
    _select(g, _rowwise(g, _rows(g)))


def reduced_layer(g):
    _reduce(g, _linear(g, _rows(g)))


def repetition(g):
    x, times = g.input([g.choice([1, 1, "N"]), g.choice([1, 3]), 6]), g.choice([5, 5, 0])
    if g.chance(40):
        x = g.op("Tile", x, g.rng.sample([times, 1, g.choice([1, 2])], 3))
    else:
        count = moving.size_of(g, _rows(g), 0) if g.chance(50) else [times]
        x = g.op("Expand", x, g.op("Concat", count, [1] * g.between(1, 3), axis=0))
    _rowwise(g, x)


def product(g):
    equation = g.choice(["bqd,bkd->bqk", "bqd,dk->bkq", "qbd,kdb->bqk", "bqd,qdk->kb", "bd,kq"])
    sizes = {"b": g.choice([2, "M" if g.empty_size == "K" else "K"]), "q": 3, "d": 4, "k": 5}
    a, b = (
        [1 if g.chance(10) else sizes[letter] for letter in term]
        for term in equation.partition("->")[0].split(",")
    )
    other = g.weight(b) if sizes["b"] not in b and g.chance(60) else g.input(b)
    moving.view(g, g.op("Einsum", g.input(a), other, equation=equation))


def _conv(g, x, filters=None, taps=None):
    channels, space = x.shape[1], x.rank - 2
    groups = channels if not filters and g.chance(20) else 1
    filters = filters or (groups * g.between(1, 2) if groups > 1 else g.choice(_CHANNELS))
    kernel = [taps or g.choice([1, 1, 3, 3, 2, 5])] * space
    window = {"pads": [kernel[0] // 2] * 2 * space}
    if not taps and g.chance(30):
        window = computing.window(g, space)
        window["dilations"] = [2] * space if "auto_pad" not in window and g.chance(30) else None
    shape = [filters, channels // groups, *kernel]
    bias = g.weight([filters]) if g.chance(70) else None
    return g.op("Conv", x, _learned(g, shape, np.prod(shape[1:])), bias, group=groups, **window)


def _transposed_conv(g, x):
    space, stride, filters = x.rank - 2, g.between(1, 3), g.choice(_CHANNELS[:5])
    groups = 2 if x.shape[1] % 2 == 0 and g.chance(15) else 1
    kernel = [stride * g.between(1, 2) + g.chance(15)] * space
    return g.op(
        "ConvTranspose",
        x,
        _learned(g, [x.shape[1], filters, *kernel], x.shape[1]),
        g.weight([filters * groups]) if g.chance(60) else None,
        group=groups,
        strides=[stride] * space,
        pads=[g.between(0, 2) for _ in range(2 * space)] if g.chance(50) else None,
        output_padding=[g.between(0, stride - 1)] * space if g.chance(25) else None,
    )


def _resize(g, x):
    factors = [1, 1, *(g.choice([2, 2, 2, 2, 3, 1, 1.5]) for _ in x.shape[2:])]
    none, mode = g.constant([], F32), g.choice(["nearest"] * 3 + ["linear"])
    arguments = [g.constant(factors, F32)]
    if g.chance(25):
        sizes = g.op("Mul", g.op("Shape", x), [int(factor) for factor in factors])
        arguments = [none if g.opset < 13 else None, sizes]
    grid = {
        "coordinate_transformation_mode": g.choice(_GRIDS),
        "nearest_mode": g.choice([None, "floor", "floor", "ceil", "round_prefer_ceil"]),
    }
    return g.op("Resize", x, none, *arguments, mode=mode, **grid)


def _pool(g, x):
    space = x.rank - 2
    counted = g.choice([None, 1])
    window = computing.window(g, space)
    return g.op("AveragePool", x, kernel_shape=[2] * space, count_include_pad=counted, **window)


def _gate(g, x):
    if g.chance(50):
        mean = g.op("GlobalAveragePool", x)
    else:
        mean = g.op("ReduceMean", x, axes=list(range(2, x.rank)))
    return g.op("Mul", x, g.op("Sigmoid", _conv(g, mean, x.shape[1], 1)))


def _shortcut(g, x):
    return g.op("Add", x, _conv(g, x, x.shape[1], g.choice([1, 3])))


def _pyramid(g, x):
    large = _resize(g, x)
    other = _conv(g, large, 3, 1) if g.chance(50) else _activation(g, large)
    return _conv(g, g.op("Concat", *g.rng.sample([large, other], 2), axis=g.axis(x.rank, 1)))


def _halves(g, x):
    y = _conv(g, x, 10)
    y = _activation(g, y) if g.chance(50) else y
    return g.choice(g.op("Split", y, split=[4, 6], axis=g.axis(x.rank, 1), outputs=2))


def pooled_upsampling(g):
    g.op("GlobalAveragePool", _resize(g, g.input([g.choice([1, "N"]), 3, g.choice([4, "K"]), 5])))


def network(g):
    """Convolutions on sequences or images, and what usually lies between them."""
    sizes = g.choice([[24], [24], ["K"], [6, 8], [6, 8], ["K", "M"]])
    x = g.input([g.choice([1, "N"]), g.choice(_CHANNELS), *sizes])
    layers = [_conv, _conv, _conv, _transposed_conv, _resize, _gate, _shortcut, _pyramid, _halves]
    for _ in range(g.between(1, 3)):
        x = g.choice(layers)(g, x) if np.prod(x.shape) < 4000 else x
        if g.chance(60):
            x = g.choice([_activation, _activation, computing.affine, _pool])(g, x)
    if g.chance(40):
        g.choice([_select, _reduce, _along_axis])(g, x)


MOTIFS = [
    *[selection] * 4,
    *[reduced_layer, repetition, product] * 2,
    pooled_upsampling,
    *[network] * 7,
]
