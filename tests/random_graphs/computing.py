"""Motifs of arithmetic, activations, normalization and layers with weights."""

import math

import numpy as np
from onnx import TensorProto

from tests.random_graphs.draft import BOOL, F16, I64
from tests.random_graphs.moving import pad, transpose, view


def operand(g, x, signed=True):
    """A constant that is a scalar, or varies along one axis of `x`."""
    fixed = [axis for axis in range(x.rank) if not x.varies(axis)]
    if not fixed or g.chance(45):
        return g.scalar(g.choice([2, 0.5, 1, 3, 0.25] + [-1, -1.5] * signed), x)
    axis = 1 if 1 in fixed and g.chance(50) else g.choice(fixed)
    shape = [x.shape[axis] if x.shape[axis] != 1 else g.size()] + [1] * (x.rank - axis - 1)
    return g.weight([1] * g.between(0, axis) + shape, x.dtype, signed)


def affine(g, x=None, most=3):
    x = x or g.tensor()
    for _ in range(g.between(1, most)):
        op = g.choice(["Mul", "Add", "Mul", "Add", "Sub", "Div", "Neg", "BatchNormalization"])
        if op == "BatchNormalization" and x.rank > 1:
            parameters = [g.weight([x.shape[1]], signed=index < 3) for index in range(4)]
            x = g.op(op, x, *parameters, epsilon=g.choice([None, 0.1]))
        elif op == "Div":
            x = g.op(op, x, g.constant(g.choice([2, -4, 0.3]), x.dtype))
        else:
            x = g.op(op, x, operand(g, x)) if op in ("Mul", "Add", "Sub") else g.op("Neg", x)
    return x


def neutral(g):
    x = g.tensor(dtype=g.choice([g.float, I64]))
    op, number = g.choice([("Add", 0), ("Sub", 0), ("Mul", 1), ("Mul", 0), ("Pow", 1)])
    shape = g.choice([(), (1,), x.shape[-1:], (2,) + (1,) * x.rank])
    g.op(op, x, g.constant(np.full(shape, number), x.dtype))


def unary(g):
    x, op = g.tensor(), g.choice(["Relu", "Neg", "Abs", "Tanh", "Sigmoid"])
    once = g.op(op, x)
    twice = g.op(op, g.choice([once, x]))
    g.op(g.choice(["Add", "Sub", "Sum", "Max"]), once, twice)


def clips(g):
    x = g.tensor()
    for _ in range(2):
        low, high = (g.constant(n, x.dtype) for n in (g.between(-2, 1), g.between(0, 3)))
        bounds = g.choice([(low, high), (low,), (None, high)])
        x = g.op("Relu", x) if g.chance(30) else g.op("Clip", x, *bounds)


def logic(g):
    x = g.tensor(dtype=g.choice([g.float, I64]), exact=True)
    flag = g.op(g.choice(["Less", "Greater", "Equal"]), x, g.scalar(0, x))
    for _ in range(g.between(0, 2)):
        op = g.choice(["Not", "Not", "Equal", "And", "Or", "Xor"])
        flag = g.op(op, flag, *[g.constant(g.chance(50), BOOL)] * (op != "Not"))
    if g.chance(20):
        flag = g.constant(np.full(g.choice([(), x.shape[-1:]]), g.chance(50)), BOOL)
    g.op("Where", flag, *g.rng.sample([x, x, g.scalar(2, x), g.op("Neg", x)], 2))


def scaled(g, x, factor):
    if g.chance(50):
        return g.op("Mul", x, g.scalar(factor, x))
    return g.op("Div", x, g.constant(1 / factor, x.dtype))


def gelu(g):
    x = g.tensor()
    if g.chance(50):
        curve = g.op("Erf", scaled(g, x, math.sqrt(0.5)))
    else:
        cube = g.op("Pow", x, g.constant(3, x.dtype))
        cube = cube if g.chance(50) else g.op("Mul", x, g.op("Mul", x, x))
        inner = g.op("Add", x, scaled(g, cube, 0.044715))
        curve = g.op("Tanh", scaled(g, inner, math.sqrt(2 / math.pi)))
    factors = [x, g.op("Add", curve, g.scalar(1, x)), g.scalar(0.5, x)]
    a, b, c = g.rng.sample(factors, 3)
    g.op("Mul", g.op("Mul", a, b), c)


def hard_activation(g, x=None):
    x = x or g.tensor()
    if g.chance(30):
        gate = g.op("HardSigmoid", x, alpha=g.choice([1 / 6, 0.2]), beta=0.5)
        return g.op("Mul", x, gate)
    bounds = g.constant(g.choice([0, 0, 0, -1]), x.dtype), g.constant(g.choice([6, 6, 1]), x.dtype)
    gate = g.op("Clip", g.op("Add", x, g.scalar(3, x)), *bounds)
    if g.chance(50):
        return scaled(g, g.op("Mul", x, gate), 1 / 6)
    return g.op("Mul", g.choice([x, x, operand(g, x)]), scaled(g, gate, 1 / 6))


def other_activation(g):
    x = g.tensor()
    if g.chance(50):
        g.op("Mul", x, g.op("Tanh", g.op("Softplus", x)))
    else:
        g.op("Max", x, scaled(g, x, g.choice([0.1, 0.1, 2, -0.5])))


def normalization(g, x=None):
    x = x or g.tensor(exact=True)
    axes = g.choice([[-1], [-1], g.axes(x.rank), list(range(2, x.rank)) or [-1]])
    widened = x.dtype == F16 and g.chance(60)
    data = g.op("Cast", x, to=TensorProto.FLOAT) if widened else x
    if g.chance(65):
        data = g.op("Sub", data, g.op("ReduceMean", data, axes=axes))
    two = g.constant(2, data.dtype)
    squares = g.op("Pow", data, two) if g.chance(50) else g.op("Mul", data, data)
    variance = g.op("ReduceMean", squares, axes=g.axes(x.rank) if g.chance(g.spoiling) else axes)
    root = g.op("Sqrt", g.op("Add", variance, g.constant(g.choice([1e-2, 0.1]), data.dtype)))
    y = g.op("Div", data, root) if g.chance(50) else g.op("Mul", data, g.op("Reciprocal", root))
    y = g.op("Cast", y, to=TensorProto.FLOAT16) if widened else y
    for op in ("Mul", "Add")[: g.between(0, 2)]:
        y = g.op(op, y, g.weight(x.shape[-1:]) if g.chance(60) else operand(g, y))


def group_normalization(g, centre=0):
    groups = g.choice([1, 2, 3])
    height = g.choice([3, "M" if g.empty_size == "K" else "K"])  # an empty one crashes onnxruntime
    x = g.input([g.choice([2, "N"]), 6, height, 2], centre=centre)
    grouped = g.op("Reshape", x, [0, groups, -1])
    y = g.op("InstanceNormalization", grouped, g.weight([groups]), g.weight([groups]), epsilon=0.1)
    affine(g, g.op("Reshape", y, g.op("Shape", x)))


def _surroundings(g, y):
    for _ in range(g.between(0, 2)):
        way = g.between(0, 5)
        if way == 0:
            y = g.op(g.choice(["Relu", "LeakyRelu"]), y)
        elif way == 1 and y.rank and y.shape[-1] > 1:
            y = g.choice(g.op("Split", y, split=[1, y.shape[-1] - 1], axis=-1, outputs=2))
        elif way < 4:
            y = g.choice([view, transpose])(g, y)
    return affine(g, y) if g.chance(75) else y


def window(g, count):
    return {
        "strides": [g.between(1, 2) for _ in range(count)] if g.chance(30) else None,
        **g.choice(
            [
                *({}, {}, {"pads": [g.between(0, 1) for _ in range(2 * count)]}),
                {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])},
            ]
        ),
    }


def convolution(g, x=None):
    x = x or g.tensor(g.choice([4, 4, 3]))
    if not all(x.shape[1:]) or any(x.varies(axis) for axis in range(1, x.rank)):
        x = g.input([g.choice([1, "N"]), g.choice([2, 3, 4]), *[5] * (x.rank - 2)])
    if g.chance(25):
        x = g.op("Transpose", x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])
    x = affine(g, x, 2) if g.chance(50) else x
    x = pad(g, x, first=g.choice([2, 2, 2, 1])) if g.chance(25) else x
    channels, space = x.shape[1], x.rank - 2
    groups = g.choice([1, 1, channels or 1])
    filters, kernel = groups * g.between(1, 3), [g.between(1, 3) for _ in range(space)]
    transposed = g.chance(20)
    shape = [channels, filters // groups] if transposed else [filters, channels // groups]
    bias = g.weight([filters]) if g.chance(60) else None
    op, weight = "ConvTranspose" if transposed else "Conv", g.weight(shape + kernel)
    _surroundings(g, g.op(op, x, weight, bias, group=groups, **window(g, space)))


def pool(g):
    x = g.input(["N", 2, g.choice(["K", 5, 7]), 4])
    kernel, ceil = [g.between(2, 3), 2], int(g.chance(30))
    y = g.op(
        g.choice(["MaxPool", "AveragePool"]),
        x,
        kernel_shape=kernel,
        ceil_mode=ceil,
        **window(g, 2),
    )
    if g.chance(40):
        scales = g.constant([1, 1, g.choice([2, 0.5, 1.5]), 2], np.float32)
        y = g.op("Resize", y, g.constant([], np.float32), scales)
    g.op("Shape", y)


def excitation(g):
    """A gate for each channel, with or without a shortcut around it."""
    x = g.tensor(4)
    gate = g.op(g.choice(["HardSigmoid", "Sigmoid"]), g.op("GlobalAveragePool", x))
    gated = g.op("Mul", x, gate)
    g.op("Add", gated, g.choice([x, x, gate]))


def dense(g, x=None):
    x = x or g.tensor(g.choice([2, 2, 3]))
    x = affine(g, x, 2) if g.chance(40) else x
    width, flat = g.size(), x.rank == 3 and g.chance(50)
    rows = g.op("Reshape", x, [-1, x.shape[-1]]) if flat else x
    rows = transpose(g, rows) if g.chance(15) else rows
    if rows.rank == 2 and g.chance(50):
        turned = int(g.chance(40))
        weight = g.weight([rows.shape[1], width][:: -1 if turned else 1])
        bias = g.weight(g.choice([[width], [1, width], [1], []])) if g.chance(70) else None
        factors = {name: g.choice([None, None, None, 0.5]) for name in ("alpha", "beta")}
        y = g.op("Gemm", rows, weight, bias, transB=turned, **factors)
    else:
        y = g.op("MatMul", rows, g.weight([rows.shape[-1], width]))
    if flat:
        leading = g.op("Slice", g.op("Shape", x), [0], [2])
        y = g.op("Reshape", y, g.op("Concat", leading, [width], axis=0))
    _surroundings(g, y)


def lookup(g):
    table, ids = g.weight([5, 3]), g.tensor(dtype=I64, exact=True)
    if g.chance(40):
        g.op("MatMul", g.op("OneHot", ids, 5, g.constant([0, 1], g.float)), table)
    else:
        rows = g.op("Gather", table, ids)
        g.op("MatMul", g.op("Add", rows, g.op("Gather", table, ids)), transpose(g, table))


MOTIFS = [
    *(affine, affine, neutral, unary, clips, logic, gelu, hard_activation, other_activation),
    *(normalization, normalization, group_normalization, convolution, convolution, convolution),
    *(pool, excitation, dense, dense, lookup),
]
