"""Counts of multiply-adds, each beside the product that defines it."""

import numpy as np

from graphopt.analysis.sizes import TYPICAL_SIZE, sizes_given
from graphopt.analysis.work import multiply_adds
from tests.analysis.estimates import values_of
from tests.harness import cases

IMAGE, HEADS = "float[2,6,9,9] x", "float[2,3,5,8] x, float[2,3,7,8] k"
BYTES = {"w": np.zeros((5, 7), np.uint8), "zero": np.uint8(0)}


@cases(
    ("float[2,3,5] x", "y = MatMul(x, w)", {"w": (5, 7)}, 2 * 3 * 5 * 7),
    ("float[3,5] x", "y = MatMul(x, w)", {"w": (4, 5, 7)}, 4 * 3 * 5 * 7),
    ("float[5,3] x", "y = Gemm<transA=1>(x, w)", {"w": (5, 7)}, 3 * 5 * 7),
    ("float[3,5] x", "y = Gemm<transB=1>(x, w)", {"w": (7, 5)}, 3 * 5 * 7),
    ("uint8[3,5] x", "y = MatMulInteger(x, w)", BYTES, 3 * 5 * 7),
    (IMAGE, "y = Conv(x, w)", {"w": (4, 6, 3, 3)}, 2 * 4 * 7 * 7 * 6 * 9),
    (IMAGE, "y = Conv<group=2, strides=[2,2]>(x, w)", {"w": (4, 3, 3, 3)}, 2 * 4 * 4 * 4 * 3 * 9),
    (IMAGE, "y = ConvTranspose<strides=[2,2]>(x, w)", {"w": (6, 4, 3, 3)}, 2 * 6 * 81 * 4 * 9),
    (
        "uint8[2,6,9,9] x",
        "y = QLinearConv(x, 1.0, zero, w, 1.0, zero, 1.0, zero)",
        BYTES | {"w": np.zeros((4, 6, 3, 3), np.uint8)},
        2 * 4 * 7 * 7 * 6 * 9,
    ),
    (
        "float[10,2,3] x",
        "y = LSTM<hidden_size=5>(x, w, r)",
        {"w": (1, 20, 3), "r": (1, 20, 5)},
        10 * 2 * 20 * (3 + 5),
    ),
    (HEADS, "y = Attention(x, k, k)", {}, 2 * (2 * 3 * 5 * 7 * 8)),
    (HEADS, 'y = Einsum<equation="bhqd,bhkd->bhqk">(x, k)', {}, 2 * 3 * 5 * 7 * 8),
    (HEADS, 'y = Einsum<equation="...qd,...kd->...qk">(x, k)', {}, 2 * 3 * 5 * 7 * 8),
    (IMAGE, "y = Mul(x, x)", {}, 0),
)
def test_multiply_adds(case):
    inputs, body, weights, expected = case
    assert multiply_adds(values_of(inputs, body, **weights)["y"].producer, {}) == expected


def test_an_open_size_counts_as_given_or_else_as_a_typical_one():
    values = values_of("float[N,5] x", "y = MatMul(x, w)", w=(5, 7))
    product, given = values["y"].producer, sizes_given([values["x"]], {"x": (3, 5)})
    assert multiply_adds(product, given) == 3 * 5 * 7
    assert multiply_adds(product, {}) == TYPICAL_SIZE * 5 * 7
