"""No-ops, casts, logic and broadcasting."""

import numpy as np

from tests.harness import cases, check_case, check_unchanged, sketch

X = "float[N,3] x"


@cases(
    (X, "a = Identity(x) b = Dropout(a) c = Concat<axis=0>(b) y = Exp(c)", "y = Exp(x)"),
    (X, "a, m = Dropout(x) y = Where(m, a, 2.0)"),
    (X, "a = Mul(1.0, x) b = Sub(a, 0.0) c = Div(b, [1.0, 1.0, 1.0]) y = Exp(c)", "y = Exp(x)"),
    (X, "a = Add(x, 0.0) y = Exp(a)", "y = Exp(x)"),
    (X, "a = Add(x, 0.0) y = Reciprocal(a)"),
    (X, "a = Sub(0.0, x) y = Exp(a)"),
    (X, "a = Div(1.0, x) y = Exp(a)"),
    (X, "a = Mul(x, 0.0) y = Exp(a)"),
    (X, "a = Mul(x, [[[1.0]]]) y = Exp(a)"),
    ("float[N,1] x", "a = Sub(x, [0.0, 0.0, 0.0]) y = Exp(a)"),
    ("int64[N] x", "a = Pow(x, 1) y = Neg(a)"),
    (X, "a = Neg(x) b = Neg(a) c = Relu(b) d = Relu(c) y = Exp(d)", "y = Exp(Relu(x))"),
    (X, "a = Tanh(x) y = Tanh(a)"),
    (X, "a = Pad(x, [0, 0, 0, 0]) b = Tile(a, [1, 1]) y = Exp(b)", "y = Exp(x)"),
    (X, "y = Pad(x, [0, 1, 0, -1])"),
    ("float[N,1] x", "a = ReduceMean(x, [1]) y = Exp(a)", "y = Exp(x)"),
    ("float[N,1] x", "y = ReduceSum<keepdims=0>(x, [1])", "y = Squeeze(x, [1])"),
    ("float[N,1] x", "y = ReduceL2(x, [1])"),
    ("int64[N,1] x", "y = ReduceSum(x, [1])"),
    (X, "a = Where(true, x, 2.0) y = Exp(a)", "y = Exp(x)"),
    (X, "a = Where(false, x, 2.0) y = Exp(a)"),
    (X, "a = Where([true, false, true], x, 2.0) y = Exp(a)"),
)
def test_no_ops(case):
    check_case(*case, passes=["simplify"])


def test_dropout_stays_in_training_mode():
    check_unchanged(sketch(X, "y = Dropout<seed=1>(x, 0.5, true)"))


@cases(
    (
        X,
        "a = Mul(x, 2.0) b = Add(a, 1.0) c = Mul(b, 3.0) y = Sub(c, 5.0)",
        "y = Add(Mul(x, 6.0), -2.0)",
    ),
    (X, "a = Div(x, 4.0) y = Mul([1.0, 2.0, 3.0], a)", "y = Mul(x, [0.25, 0.5, 0.75])"),
    (X, "a = Add(x, 8388608.0) y = Sub(a, 8388608.0)"),
    (X, "a = Sub(x, 1.0) y = Add(a, 1e-10)"),
    (X, "a = Mul(x, 1e30) y = Mul(a, 1e-30)"),
    ("int64[N] x", "a = Div(x, 2) y = Mul(a, 2)"),
    ("float16[N] x", "a = Mul(x, 300.0) y = Mul(a, 300.0)", None, {"floats": np.float16}),
    (X, "a = Exp(x) b = Neg(a) y = Add(b, x)", "y = Sub(x, Exp(x))"),
    (X, "a = Exp(x) b = Neg(a) y = Sub(b, x)"),
    (X, "a = Relu(x) y = Clip(a, -1.0, 2.0)", "y = Clip(x, 0.0, 2.0)"),
    (X, "a = Clip(x, 2.0, 3.0) y = Clip(a, -1.0, 1.0)", "y = Clip(x, 1.0, 1.0)"),
    (X + ", float low", "a = Relu(x) y = Clip(a, low)"),
)
def test_chains_of_arithmetic(case):
    check_case(*case, passes=["simplify"])


@cases(
    (X + ", bool[3] c", "n = Not(c) y = Where(n, x, 2.0)", "y = Where(c, 2.0, x)"),
    (X + ", bool[3] c", "n = Not(c) a = Where(n, x, 2.0) y = Reciprocal(a)"),
    ("int64[N] x", "a = Less(x, 1) y = Not(a)", "y = GreaterOrEqual(x, 1)"),
    ("int64[N] x", "a = Less(x, 1) y = Not(a)", None, {"opset": 11}),
    (X, "a = Less(x, 1.0) y = Not(a)"),
    ("bool[N] x", "y = Equal(false, x)", "y = Not(x)"),
    ("bool[N,1] x", "y = Equal(x, [false, false])"),
)
def test_logic(case):
    check_case(*case, passes=["simplify"])


@cases(
    (X, "a = Cast<to=1>(x) y = Exp(a)", "y = Exp(x)"),
    (X, "a = Cast<to=11>(x) b = Cast<to=1>(a) y = Exp(b)", "y = Exp(x)"),
    (X, "a = Cast<to=10>(x) y = Cast<to=1>(a)"),
    (X, "a = Cast<to=7>(x) y = Cast<to=1>(a)"),
    ("int32[N] x", "a = Cast<to=7>(x) y = Cast<to=1>(a)", "y = Cast<to=1>(x)"),
    ("int32[N] x", "a = Cast<to=1>(x) y = Cast<to=6>(a)"),
    ("int32[N] x", "a = Cast<to=11>(x) y = Cast<to=3>(a)"),
    ("int64[N] x", "a = Cast<to=9>(x) y = Cast<to=7>(a)"),
    (X + ", int64[1] k", "a = Exp(x) y = CastLike(k, a)", "y = Cast<to=1>(k)"),
)
def test_casts(case):
    check_case(*case, passes=["simplify"])


@cases(
    (X + ", float[3] b", "s = Shape(x) e = Expand(b, s) y = Add(x, e)", "y = Add(x, b)"),
    ("float[3] x, float[3] b", "e = Expand(b, [2, 3]) y = Add(x, e)"),
    (X, "s = Shape(x) e = ConstantOfShape<value=float[1] {2}>(s) y = Mul(x, e)", "y = Mul(x, 2.0)"),
    (
        X + ", float[3] b",
        "s = Shape(x) e = Expand(b, s) n = Exp(e) y = Add(x, n)",
        "y = Add(x, Exp(b))",
    ),
    ("float[1,1] x", "a = Expand(x, [1, 3]) y = Expand(a, [2, 3])", "y = Expand(x, [2, 3])"),
    ("float[1,1] x", "a = Expand(x, [1, 3]) y = Expand(a, [2, 1])"),
    ("float[3] x", "y = Expand(x, [1, 1, 3])", "y = Reshape(x, [1, 1, 3])"),
    (
        "float[N,1] x",
        "n = Shape<end=1>(x) s = Concat<axis=0>(n, [4]) y = Expand(x, s)",
        "y = Expand(x, [1, 4])",
    ),
    (X + ", float[1,3] b", "s = Shape(x) y = Expand(b, s)"),
)
def test_broadcasts(case):
    check_case(*case, passes=["simplify"])
