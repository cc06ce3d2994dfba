"""Motifs of attention, with masks, caches, shared heads and rotary positions."""

import numpy as np

from tests.random_graphs.computing import scaled
from tests.random_graphs.draft import BOOL

_WIDTH = 4


def _heads(g, x, count):
    y = g.op("MatMul", x, g.weight([x.shape[-1], count * _WIDTH]))
    y = g.op("Add", y, g.weight([count * _WIDTH])) if g.chance(50) else y
    y = g.op("Reshape", y, [0, 0, count, _WIDTH])
    return g.op("Transpose", y, perm=[0, 2, 1, 3])


def _repeated(g, x, times):
    wide = g.op("Expand", g.op("Unsqueeze", x, axes=[2]), [1, 1, times, 1, 1])
    return g.op("Reshape", wide, [0, x.shape[1] * times, -1, _WIDTH])


def _rotated(g, x, angles):
    half = _WIDTH // 2
    first, second = (g.op("Slice", x, [a], [b], [-1]) for a, b in ((0, half), (half, 99)))
    turned = g.op("Concat", g.op("Neg", second), first, axis=-1)
    cos, sin = (g.op(op, angles) for op in ("Cos", "Sin"))
    return g.op("Add", g.op("Mul", x, cos), g.op("Mul", turned, sin))


def _mask(g, sizes):
    if g.chance(30):
        return g.input(sizes)
    fill = g.choice([-np.inf, np.finfo(g.float).min, -30])
    return g.op("Where", g.input(sizes, BOOL), g.constant(0, g.float), g.constant(fill, g.float))


def attention(g):
    batch, length = g.choice([2, 1, "N"]), g.choice([3, 1, "M"])
    x = g.op("Tanh", g.input([batch, length, 3]))
    if g.opset >= 17 and g.chance(40):
        x = g.op("LayerNormalization", x, g.weight([3]), epsilon=0.1)
    heads, repeats = g.between(1, 2), g.choice([1, 1, 2])
    q, k, v = (_heads(g, x, count) for count in (heads * repeats, heads, heads))
    if g.chance(35):
        rows = g.choice([length, length, 1, 3])
        half = g.input([g.choice([batch, 1]), 1, rows, _WIDTH // 2])
        angles = g.op("Concat", half, half if g.chance(85) else g.op("Neg", half), axis=-1)
        q, k = _rotated(g, q, angles), _rotated(g, k, angles)
    if g.chance(30):
        past = [batch, heads, g.choice([2, "K"]), _WIDTH]
        k, v = (g.op("Concat", g.input(past), each, axis=g.axis(4, 2)) for each in (k, v))
        g.exposed += [k, v]
    if repeats > 1:
        k, v = _repeated(g, k, repeats), _repeated(g, v, repeats)
    k = g.op("Transpose", k, perm=[0, 1, 3, 2])
    if g.chance(50):
        scores = g.op("MatMul", scaled(g, q, 0.5), scaled(g, k, 0.5))
    else:
        scores = scaled(g, g.op("MatMul", q, k), 0.25)
    if g.chance(70):
        columns = length if k.shape[3] == q.shape[2] else k.shape[3]
        sizes = [g.choice([batch, 1]), 1, g.choice([length, 1]), g.choice([columns, columns, 1])]
        scores = g.op("Add", scores, _mask(g, sizes[g.choice([0, 0, 2]) :]))
    weights = g.op("Softmax", scores, axis=g.choice([-1, -1, -1, 3, 2]))
    if g.chance(40):
        weights = g.op("Where", g.op("IsNaN", weights), g.scalar(0, weights), weights)
    y = g.op("Transpose", g.op("MatMul", weights, v), perm=[0, 2, 1, 3])
    g.op("Reshape", y, [0, 0, g.choice([-1, heads * repeats * _WIDTH])])


MOTIFS = [attention, attention]
