import numpy as np
import pytest

from graphopt.analysis.infinities import is_never_infinite
from tests.harness import loaded, run, untyped_sketch

INPUTS = "float[1,2,4] x, float[1,2,4] other, float[2] style, uint8[1,2,4] pixels"
WEIGHTS = {"g": (2,), "row": (4,), "w": (2, 2, 1)}
SINE = "z = Mul(x, 3.0) s = Sin(z)"


@pytest.mark.parametrize(
    ("body", "is_proved"),
    [
        ("y = Tanh(x)", True),
        ("y = Relu(x)", False),
        ("y = Clip(x, 0.0, 6.0)", True),
        ("y = Clip(x, 0.0, Infinity)", False),
        ("c = Cast<to=1>(pixels) d = Div(c, 255.0) e = Conv(d, w) y = Relu(e)", True),
        ("c = Cast<to=1>(pixels) y = Div(c, 0.0)", False),
        ("c = Cast<to=1>(pixels) y = Div(1.0, c)", False),
        ("t = Tanh(x) y = Add(t, Infinity)", False),
        ("t = Tanh(x) y = Add(t, other)", False),
        ("t = Relu(x) u = Tanh(t) y = Log(u)", False),
        ("n = InstanceNormalization(x, g, g) s = Sigmoid(n) y = Mul(n, s)", True),
        ("y = LayerNormalization(x, row)", True),
        ("y = InstanceNormalization(other, g, style)", False),
        ("y = BatchNormalization(x, g, g, g, g)", False),
        (f"{SINE} p = Pow(s, 2.0) q = Div(p, 3.0) y = Add(x, q)", True),
        (f"{SINE} p = Mul(s, s) y = Add(p, z)", True),
        (f"{SINE} p = Mul(s, s) y = Add(p, other)", False),
        (f"{SINE} p = Pow(s, 0.0) y = Add(x, p)", False),
        (f"{SINE} p = Mul(s, other) y = Add(x, p)", False),
        ("z = Div(1.0, x) s = Sin(z) y = Add(x, s)", False),
    ],
)
def test_what_is_proved_is_what_the_runtime_gives(body, is_proved):
    model = untyped_sketch(INPUTS, body, **WEIGHTS)
    assert is_never_infinite(loaded(model)[1]["y"], set()) == is_proved
    feeds = {
        "x": np.float32([[[np.inf, -np.inf, 0, 1], [1, 2, 3, 4]]]),
        "other": np.float32([[[1, 1, 1, np.inf], [1, 2, 3, 4]]]),
        "style": np.float32([np.inf, np.inf]),
        "pixels": np.arange(8, dtype=np.uint8).reshape(1, 2, 4),
    }
    assert np.isinf(run(model, feeds)["y"]).any() != is_proved


def test_a_failed_proof_clears_nothing():
    values = loaded(untyped_sketch(INPUTS, "t = Tanh(x) r = Relu(x) y = Add(t, r)"))[1]
    proved = set()
    assert not is_never_infinite(values["y"], proved)
    assert not is_never_infinite(values["r"], proved)
    assert is_never_infinite(values["t"], proved)
