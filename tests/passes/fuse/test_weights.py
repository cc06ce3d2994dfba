"""Weights absorb their neighbours."""

import numpy as np

from tests.harness import cases, check_case

IMAGE, ROWS = "float[N,2,5,5] x", "float[N,4] x"
CONV = {"w": (2, 2, 3, 3), "b": (2,), "s": (2, 1, 1), "t": (1, 2, 1, 1)}
DENSE = {"w": (4, 4), "b": (4,), "s": (4,)}
NORM = "BatchNormalization(a, b, b, b, b)"


@cases(
    (IMAGE, f"a = Conv(x, w) y = {NORM}", "y = Conv(x, float[2,2,3,3], float[2])", CONV),
    (
        IMAGE,
        "a = Conv(x, w, b) c = Mul(s, a) y = Sub(c, t)",
        "y = Conv(x, float[2,2,3,3], float[2])",
        CONV,
    ),
    (
        IMAGE,
        f"a = ConvTranspose<group=2>(x, w) y = {NORM}",
        "y = ConvTranspose<group=2>(x, float[2,1,2,2], float[2])",
        CONV | {"w": (2, 1, 2, 2)},
    ),
    (IMAGE, "a = Conv(x, w) y = Mul(a, [1.0, 2.0, 3.0])", None, CONV),
    (IMAGE, "a = Conv(x, w) y = Mul(a, s)", None, CONV | {"s": (1, 1, 1, 1, 1)}),
    (IMAGE, "a = Conv(x, w) c = Mul(a, s) y = Max(a, c)", None, CONV),
    (IMAGE, "a = Conv(x, w) y = Mul(a, Infinity)", None, CONV),
    (IMAGE, "a = Conv(x, w) c = Relu(a) y = Mul(c, s)", "y = Relu(Conv(x, float[2,2,3,3]))", CONV),
    (IMAGE, "a = Conv(x, w) c = Relu(a) y = Mul(c, -2.0)", None, CONV),
    (IMAGE, "a = Conv(x, w) c = Relu(a) y = Add(c, s)", None, CONV),
    (IMAGE + ", float[2] b", "a = Conv(x, w, b) y = Mul(a, s)", None, CONV),
    (
        ROWS,
        "a = Gemm<transB=1>(x, w, b) y = Mul(a, s)",
        "y = Gemm<transB=1>(x, float[4,4], float[4])",
        DENSE,
    ),
    (
        ROWS,
        "a = MatMul(x, w) c = Reshape(a, [0, 2, 2]) y = Div(c, [1.0, 2.0])",
        "y = Reshape(MatMul(x, float[4,4]), [0, 2, 2])",
        DENSE,
    ),
    (
        ROWS,
        "a = LayerNormalization(x, s, b) y = Mul(a, b)",
        "y = LayerNormalization(x, float[4], float[4])",
        DENSE,
    ),
    (
        ROWS,
        "a = MatMul(x, w) p, q = Split<axis=1>(a, [2, 2]) r = Mul(p, 3.0) y = Max(r, q)",
        "t1, t2 = Split<axis=1>(MatMul(x, float[4,4]), [2, 2])  y = Max(t1, t2)",
        DENSE,
    ),
    (
        "float16[N,2] x",
        "a = MatMul(x, [[300.0, 0.0], [0.0, 1.0]]) y = Mul(a, 300.0)",
        None,
        {"floats": np.float16},
    ),
)
def test_what_follows(case):
    check_case(*case)


PADDED = "Conv<pads=[1,1,1,1]>"


@cases(
    (
        IMAGE,
        "a = Mul(x, s) c = Add(a, t) y = Conv(c, w)",
        "y = Conv(x, float[2,2,3,3], float[2])",
        CONV,
    ),
    (
        IMAGE,
        f"a = Mul(x, s) y = {PADDED}(a, w)",
        "y = Conv<pads=[1,1,1,1]>(x, float[2,2,3,3])",
        CONV,
    ),
    (IMAGE, f"a = Add(x, s) y = {PADDED}(a, w)", None, CONV),
    (IMAGE, 'a = Add(x, s) y = Conv<auto_pad="SAME_UPPER">(a, w)', None, CONV),
    (
        IMAGE,
        f"a = Mul(x, s) c = Add(a, t) y = {PADDED}(c, w)",
        "y = Conv<pads=[1,1,1,1]>(Add(x, float[1,2,1,1]), float[2,2,3,3])",
        CONV,
    ),
    (IMAGE, "a = Add(x, s) y = ConvTranspose(a, w)", None, CONV),
    ("float[N,1,5,5] x", "a = Mul(x, s) y = Conv(a, w)", None, CONV),
    (IMAGE, "a = Add(x, 1e6) y = Conv(a, w)", None, CONV),
    (
        IMAGE,
        f"a = Pad(x, [0, 0, 1, 0, 0, 0, 2, 1]) y = {PADDED}(a, w)",
        "y = Conv<pads=[2,1,3,2]>(x, float[2,2,3,3])",
        CONV,
    ),
    (IMAGE, "a = Pad(x, [0, 0, 1, 0, 0, 0, 2, 1], 1.0) y = Conv(a, w)", None, CONV),
    (IMAGE, 'a = Pad<mode="edge">(x, [0, 0, 1, 0, 0, 0, 2, 1]) y = Conv(a, w)', None, CONV),
    (IMAGE, "a = Pad(x, [1, 0, 0, 0, 0, 0, 0, 0]) y = Conv(a, w)", None, CONV),
    (ROWS, "a = Mul(x, s) y = MatMul(a, w)", "y = MatMul(x, float[4,4])", DENSE),
)
def test_what_comes_before(case):
    check_case(*case)


TOKENS = "float[2,3,4] x"
FLAT = "a = Reshape(x, [6, 4]) c = Gemm(a, w, b) "
SCALED = "p = Mul(q, 0.5) r = Mul(k, {}) y = MatMul(p, r)"
PAIR = "float[N,4] q, float[4,3] k"


@cases(
    (ROWS, "a = MatMul(x, w) y = Add(b, a)", "y = Gemm(x, float[4,4], float[4])", DENSE),
    (TOKENS, "a = MatMul(x, w) y = Add(a, b)", None, DENSE),
    ("float[1,4] x, float[N,4] c", "a = MatMul(x, w) y = Add(a, c)", None, DENSE),
    (
        "float[4,N] x",
        "a = Transpose(x) y = MatMul(a, w)",
        "y = Gemm<transA=1>(x, float[4,4])",
        DENSE,
    ),
    (TOKENS, FLAT + "y = Reshape(c, [2, 3, 4])", "y = Add(MatMul(x, float[4,4]), float[4])", DENSE),
    (TOKENS, FLAT + "y = Reshape(c, [3, 2, 4])", None, DENSE),
    (PAIR, SCALED.format(0.5), "y = MatMul(Mul(q, 0.25), k)"),
    (PAIR, SCALED.format(1000.0)),
    (
        ROWS + ", float[4,3] k",
        "q = MatMul(x, w) " + SCALED.format(0.5),
        "y = MatMul(MatMul(x, float[4,4]), k)",
        DENSE,
    ),
)
def test_products(case):
    check_case(*case)
