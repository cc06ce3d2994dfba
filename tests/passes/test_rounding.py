"""Rules keep every bit in front of a step, and the digits of data that lies far from zero."""

import numpy as np
import pytest

from graphopt.analysis.learned import is_learned
from graphopt.ir.tensor import Tensor
from tests.harness import (
    assert_equivalent,
    cases,
    check_case,
    check_unchanged,
    ops,
    optimized,
    run,
    sketch,
)

X = "float[N,4] x"
SHARE = "a = Mul(x, 3.0) s = Div(a, 10.0) "
FIFTY = {"x": np.full((1, 4), 50, np.float32)}
NORMALIZED = """m = ReduceMean(h, [-1]) d = Sub(h, m) q = Mul(d, d) v = ReduceMean(q, [-1])
    e = Add(v, 0.01) r = Sqrt(e) n = Div(d, r) """
DENSE = {"w": (4, 4)}


@pytest.mark.parametrize(
    "step",
    [
        "y = Ceil(s)",
        "y = Greater(s, 15.0)",
        "y = Equal(s, 15.0)",
        "y = Mod<fmod=1>(s, 5.0)",
        "t = Neg(s) u = Exp(t) v = Transpose(u) w = Log(v) y = Floor(w)",
        "t = ReduceMax<keepdims=0>(s) y = Range(0.0, t, 1.0)",
        "t = Sub(s, 15.0) y = Sign(t)",
        "t = Sub(s, 15.0) y = Cast<to=9>(t)",
        "t = Sub(s, 15.0) y = NonZero(t)",
        "t = Sub(s, 14.0) y = Acos(t)",
        "y = ThresholdedRelu<alpha=15.0>(s)",
        "y = QuantizeLinear(s, 6.0)",
        "t = Pad(s, [0, 1, 0, 0], 15.0) y = ArgMax<axis=1>(t)",
    ],
)
def test_constants_stay_apart_before_a_step(step):
    model = sketch(X, SHARE + step)
    after = optimized(model)
    assert {"Mul", "Div"} <= set(ops(after))
    np.testing.assert_array_equal(run(after, FIFTY)["y"], run(model, FIFTY)["y"])


def test_scales_of_a_resize_are_a_step():
    body = """z = Shape(x) f = Cast<to=1>(z) o = Div(f, f) a = Mul(o, 53.0) s = Div(a, 100.0)
        y = Resize(x, , s)"""
    check_unchanged(sketch("float[N,M] x", body), [{"x": np.ones((100, 100), np.float32)}])


@pytest.mark.parametrize(
    "body",
    [
        """y = If(c) <then_branch = t () => (float[] p) { p = Ceil(s) },
            else_branch = e () => (float[] q) { q = Softmax(x) }>""",
        """y = Loop(2, c, s) <body = b (int64 i, bool g, float[N,4] v) => (bool h, float[N,4] p) {
            h = Identity(g) p = Ceil(v) }>""",
    ],
)
def test_a_step_in_a_subgraph_is_seen(body):
    model = sketch(X + ", bool c", SHARE + body)
    assert run(optimized(model), FIFTY | {"c": np.array(True)})["y"].tolist() == [[15] * 4]


def test_a_step_behind_a_subgraph_is_seen():
    body = f"""r = If(c) <then_branch = t () => (float[] s) {{ {SHARE} }},
        else_branch = e () => (float[] q) {{ q = Softmax(x) }}> y = Ceil(r)"""
    model = sketch(X + ", bool c", body)
    assert run(optimized(model), FIFTY | {"c": np.array(True)})["y"].tolist() == [[15] * 4]


@cases(
    (X, "a = Mul(x, 3.0) s = Div(a, 4.0) y = Ceil(s)", "y = Ceil(Mul(x, 0.75))"),
    (X, "a = Div(x, 3.0) s = Mul(a, 4.0) y = Ceil(s)"),
    (X, "a = Add(x, 0.1) s = Add(a, 0.7) y = Round(s)"),
    (X, "f = Floor(x) a = Mul(f, 3.0) y = Mul(a, 5.0)", "y = Mul(Floor(x), 15.0)"),
    (X, "a = Mul(x, 3.0) s = Mul(a, 5.0) y = IsNaN(s)", "y = IsNaN(Mul(x, 15.0))"),
    ("float[64,4096] x", "p = Pow(x, -3.0) y = Floor(p)"),
    (X, "a = Div(x, 10.0) m = Max(x, a) y = Floor(m)"),
    (X, "a = Add(x, 3.0) c = Clip(a, 0.0, 6.0) d = Div(c, 6.0) y = Less(d, 0.7)"),
    (X, "a = Mul(x, 0.3) t = Reshape(x, [4, -1]) p = MatMul(a, t) s = Div(p, 3.0) y = Floor(s)"),
    (X, NORMALIZED.replace("h", "x") + "y = Sign(n)"),
    (X, "p = MatMul(x, w) s = Div(p, 10.0) y = Ceil(s)", None, {"w": np.eye(4, dtype="f4") * 3}),
    (X, "s = Div(x, 10.0) p = MatMul(s, w) y = Ceil(p)", None, {"w": np.eye(4, dtype="f4") * 3}),
    (X, "p = MatMul(x, w) a = Add(p, 12582912.0) y = Sub(a, 12582912.0)", None, DENSE),
    (
        X,
        "p = MatMul(x, w) c = Clip(p, 1.0, 50.0) " + SHARE.replace("x", "c") + "y = Ceil(s)",
        None,
        DENSE,
    ),
)
def test_only_exact_rewrites_come_before_a_step(case):
    check_case(*case)


@pytest.mark.parametrize(
    "step",
    [
        "y = ArgMax<axis=1>(n)",
        "s = Sigmoid(n) y = Greater(s, 0.5)",
        "top, y = TopK(n, [2])",
        "y = QuantizeLinear(n, 0.1)",
        "y = Cast<to=7>(n)",
    ],
)
def test_a_network_keeps_its_fusions_before_a_step(step):
    body = "a = Div(x, 255.0) c = Conv(a, w) h = BatchNormalization(c, g, g, g, g) "
    model = sketch("float[N,3,6] x", body + NORMALIZED + step, w=(2, 3, 3), g=(2,))
    after = optimized(model)
    assert ops(after) == ["Conv", "LayerNormalization", *ops(model)[10:]]
    assert_equivalent(model, after)


@pytest.mark.parametrize(
    ("numbers", "learned"),
    [
        (np.random.default_rng(0).normal(size=16), True),
        (np.random.default_rng(0).normal(size=4), False),
        (np.arange(256) / 255, False),
        (np.arange(-500, 500) / 1000, False),
        (np.full(49, 1 / 2049), False),
        (np.full(9, np.nan), False),
    ],
)
def test_learned_weights_are_told_from_written_ones(numbers, learned):
    assert is_learned(Tensor.of(np.float32(numbers))) == learned


@pytest.mark.parametrize(
    ("centre", "spread", "body"),
    [
        (1e5, 0.1, "a = Sub(x, 1e5) b = Mul(a, 0.3) c = Add(b, 0.1) y = Mul(c, 7.0)"),
        (300, 1e-3, "a = Sub(x, 300.0) b = Mul(a, 1000.0) y = MatMul(b, w)"),
        (300, 1e-3, "a = Sub(x, 300.0) b = Mul(a, 1000.0) y = Gemm(b, w, [0.1, 0.2, 0.3, 0.4])"),
        (1e5, 1, "a = Sub(x, 1e5) b = Mul(a, 0.3) y = Clip(b, 0.0, 1.0)"),
        (1e4, 1, NORMALIZED.replace("h", "x") + "y = Mul(n, 1.0)"),
    ],
)
def test_data_far_from_zero_keeps_its_digits(centre, spread, body):
    model = sketch(X, body, w=(4, 4))
    x = np.float32(centre + spread * np.random.default_rng(0).integers(-8, 8, (16, 4)) / 4)
    assert_equivalent(model, optimized(model), [{"x": x}])


def test_half_precision_spares_fewer_digits():
    weights = {"w": np.ones((4, 4), "f2"), "b": np.ones(4, "f2"), "floats": np.float16}
    check_case("float16[N,4] x", "a = Sub(x, 100.0) y = Gemm(a, w, b)", None, weights)


@pytest.mark.parametrize("spread", [0.1, 0])
def test_group_normalization_stays_spelled_out(spread):
    """onnxruntime's operator takes the variance as mean(x * x) - mean(x) ** 2."""
    body = """a = Reshape(x, [0, 2, -1]) n = InstanceNormalization(a, [1.0, 1.0], [0.0, 0.0])
        y = Reshape(n, [1, 8, 16, 16])"""
    x = np.float32(100.1 + spread * np.random.default_rng(0).normal(size=(1, 8, 16, 16)))
    model = sketch("float[1,8,16,16] x", body, opset=21)
    assert_equivalent(model, optimized(model, opset=23), [{"x": x}])
