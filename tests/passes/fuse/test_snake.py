import numpy as np
import pytest

from tests.harness import check_case, ops, optimized, sketch
from tests.passes.save_work.convolution_checks import assert_same_as_deployed

X = "float[N,4,9] x"
A = np.float32([0.3, 1.7, -2.5, 1]).reshape(4, 1)
W = {"w": (4, 4, 3), "v": (4, 4, 3), "a": A, "b": 1 / A}


def snake(square="Pow(s, 2.0)", scale="Mul(b, q)", last="Conv(t, v)"):
    return f"z = Mul(a, u) s = Sin(z) q = {square} r = {scale} t = Add(u, r) y = {last}"


@pytest.mark.parametrize("scale", ["Mul(b, q)", "Div(q, a)"])
def test_the_convolutions_take_both_scales(scale):
    body = f"u = Conv(x, w) {snake(scale=scale)}"
    expected = "t1 = Conv(x, float[4,4,3]) y = Conv(Add(t1, Pow(Sin(t1), 2.0)), float[4,4,3])"
    check_case(X, body, expected, W)


def test_a_nan_or_an_infinity_reaches_the_same_results():
    model = sketch(X, f"u = Conv(x, w) {snake(square='Mul(s, s)')}", **W)
    result = optimized(model)
    assert ops(result).count("Mul") == 1
    assert_same_as_deployed(model, result)


def test_a_computed_gain_takes_the_inner_scale():
    check_case(
        f"{X}, float[4] g, float[4] h",
        f"u = InstanceNormalization(x, g, h) {snake()}",
        "t1 = InstanceNormalization(x,"
        "Mul(g, [0.3, 1.7, -2.5, 1.0]), Mul(h, [0.3, 1.7, -2.5, 1.0]))"
        "t2 = Sin(t1) y = Conv(Add(t1, Mul(t2, t2)), float[4,4,3])",
        W,
    )


@pytest.mark.parametrize(
    ("spelling", "constants"),
    [
        ({}, {"b": 1.001 / A}),
        ({}, {"a": A * 2**-30, "b": 2**30 / A}),
        ({"square": "Pow(s, 3.0)"}, {}),
        ({"last": "Tanh(t)"}, {}),
    ],
)
def test_near_misses(spelling, constants):
    model = sketch(X, f"u = Conv(x, w) {snake(**spelling)}", **W | constants)
    assert ops(optimized(model, passes=["fuse"])) == ops(model)
