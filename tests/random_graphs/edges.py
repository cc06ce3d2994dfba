"""Motifs in which the last bit or the last digits count, and corners of operators."""

import numpy as np
from onnx import TensorProto

from tests.random_graphs import computing, moving
from tests.random_graphs.draft import F16, F32

_ROUND_NUMBERS = [3, 10, 3, 10, 7, 53, 100, 0.1, 0.3, 2, 0.5, -1]


def _whole_numbers(g):
    if g.chance(25):
        sizes = g.op("Mul", g.op("Shape", g.tensor()), g.choice([10, 25]))
        return g.op("Cast", sizes, to=TensorProto.FLOAT)
    x = g.input([g.choice([4, "N"]), 24], F32 if g.float == F16 else g.float)
    tens = g.op("Round", g.op("Mul", x, g.constant(8, x.dtype)))
    return g.op("Mul", tens, g.constant(10, x.dtype))


def _by_hand(g, x):
    """One piece of arithmetic, with numbers that a person would write."""
    number, way = g.constant(g.choice(_ROUND_NUMBERS), x.dtype), g.between(0, 11)
    if way == 0 and x.rank:
        product = g.op("MatMul", x, g.constant(np.eye(x.shape[-1]) * 3, x.dtype))
        return g.op("Add", product, number) if g.chance(50) else product
    if way == 1:
        return g.op("Max", x, g.op("Div", x, number))
    if way == 2:
        return g.op("Clip", x, g.constant(0, x.dtype), g.constant(g.choice([6, 50]), x.dtype))
    if way == 3:
        return g.choice([moving.view, moving.transpose])(g, x)
    return g.op(g.choice(["Mul", "Div", "Mul", "Div", "Add", "Sub"]), x, number)


def step(g):
    """Arithmetic on whole numbers, whose results often lie on the edge of the step behind it."""
    x = _whole_numbers(g)
    if g.chance(60):
        x = g.op("Mul", x, g.constant(g.choice([3, 7, 53]), x.dtype))
        x = g.op("Div", x, g.constant(g.choice([10, 100]), x.dtype))
    for _ in range(g.between(0, 3)):
        x = _by_hand(g, x)
    op = g.choice(["Floor", "Ceil", "Cast"] * 3 + ["Round", "Sign", "Less", "Equal", "Mod"])
    if op == "Cast":
        bounds = (g.constant(bound, x.dtype) for bound in (-1e6, 1e6))
        numbers = g.op("Where", g.op("IsNaN", x), g.constant(0, x.dtype), x)
        g.op(
            op, g.op("Clip", numbers, *bounds), to=g.choice([TensorProto.INT64, TensorProto.INT32])
        )
    elif op in ("Less", "Equal", "Mod"):
        g.op(op, x, g.constant(g.choice([3, 9, 15]), x.dtype), fmod=1 if op == "Mod" else None)
    else:
        g.op(op, x)


def offset(g):
    """Data far from zero, which is centred and then goes on."""
    far = [(1e3, 1), (1e5, 1), (300, 1e-3), (20, 1)]
    centre, spread = (100, 1) if g.float == F16 else g.choice(far)
    x = g.input([g.choice([2, "N"]), 3, *[4] * g.between(0, 2)], centre=centre, spread=spread)
    y = g.op("Sub", x, g.constant(centre, x.dtype))
    y = computing.scaled(g, y, 1 / spread) if spread != 1 else y
    follower = g.choice([computing.affine, computing.hard_activation, computing.dense])
    (computing.convolution if x.rank > 2 and g.chance(40) else follower)(g, y)


def normalized_offset(g):
    if g.float == F16 or g.chance(50):
        computing.group_normalization(g, centre=0 if g.float == F16 else 100)
    else:
        computing.normalization(g, g.input([2, 3, 16], centre=30))


def no_axes(g):
    x = g.op("Shape", g.tensor()) if g.chance(50) else g.tensor()
    op = g.choice(["ReduceProd", "ReduceSum", "ReduceMax", "ReduceSumSquare", "ReduceL1"])
    axes = [g.constant([])] * g.between(0, 1)
    g.op(op, x, *axes, noop_with_empty_axes=g.choice([1, 1, 0]), keepdims=g.between(0, 1))


def einsum(g):
    equation = g.choice(["ij,ij->ij", "ij,ij->i", "ij,jk", "...j,...j->...", "i...,i...->...i"])
    filled = "M" if g.empty_size == "K" else "K"  # an empty operand crashes onnxruntime
    a, b = (g.input([g.choice([1, 3, filled]) for _ in range(2)]) for _ in range(2))
    g.op("Shape", g.op("Einsum", a, b, equation=equation))


def large_weight(g):
    """Large enough to stay in its file, and to be written to one."""
    x = g.input([g.choice([2, "N"]), 8])
    weight = g.weight([8, 80])
    weight = g.op("Reshape", weight, [8, -1]) if g.chance(30) else weight
    computing.affine(g, g.op("MatMul", x, weight))


MOTIFS = [step, step, step, offset, offset, normalized_offset, no_axes, einsum, large_weight]
