import pytest

from graphopt.analysis.magnitudes import Kind, Magnitudes
from tests.harness import loaded, untyped_sketch

LOOP = """y = Loop(3, true, x) <body = b (int64 n, bool c, float[N,4] v) => (bool d, float[N,4] r)
    {{ d = Identity(c) early = Neg(v) r = {}(early) }}>"""


def kind_of(body, name="y"):
    rewriter, v = loaded(untyped_sketch("float[N,4] x, int64[N] i, bool[4] b", body, w=(4, 4)))
    return Magnitudes(rewriter.model).of(v[name])


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = Neg(w)", Kind.CONSTANT),
        ("y = Gather(w, i)", Kind.ORDINARY),
        ("y = Add(x, 2048.0)", Kind.ORDINARY),
        ("y = Add(x, 65504.0)", Kind.COUNT),
        ("y = Add(x, [3000.5, 1.0, 0.0, 2.0])", Kind.ORDINARY),
        ("y = Add(x, 70000.0)", Kind.EXTREME),
        ("y = Add(x, 1e-12)", Kind.EXTREME),
        ("y = Add(x, [1e-12, 1.0, 0.0, -Infinity])", Kind.ORDINARY),
        ("s = Shape(x) y = ConstantOfShape<value=float[1] {1e9}>(s)", Kind.EXTREME),
        ("y = Mul(x, w)", Kind.ORDINARY),
        ("y = Mul(x, x)", Kind.EXTREME),
        ("y = Pow(x, 2.0)", Kind.EXTREME),
        ("y = Pow(x, -0.5)", Kind.FACTOR),
        ("e = Exp(x) y = Transpose(e)", Kind.EXTREME),
        ("e = Exp(x) y = Tanh(e)", Kind.ORDINARY),
        ("e = Exp(x) y = MatMul(e, w)", Kind.ORDINARY),
        ("q = Mul(x, x) y = Sqrt(q)", Kind.FACTOR),
        ("q = Mul(x, x) r = Sqrt(q) y = Div(x, r)", Kind.ORDINARY),
        ("r = Reciprocal(x) y = Mul(x, r)", Kind.ORDINARY),
        ("y = Cast<to=1>(b)", Kind.ORDINARY),
        ("c = Cast<to=1>(i) y = Mul(c, w)", Kind.COUNT),
        ("c = Cast<to=1>(i) y = Mul(c, x)", Kind.COUNT),
        ("c = Cast<to=1>(i) n = LayerNormalization(x, x) y = Mul(c, n)", Kind.ORDINARY),
        ("c = Cast<to=1>(i) n = LayerNormalization(x, x) y = Add(c, n)", Kind.COUNT),
        ("c = Cast<to=1>(i) y = MatMul(c, w)", Kind.COUNT),
        (LOOP.format("Exp"), Kind.EXTREME),
    ],
)
def test_kinds(body, kind):
    assert kind_of(body) is kind


@pytest.mark.parametrize(("op", "kind"), [("Exp", Kind.EXTREME), ("Abs", Kind.ORDINARY)])
def test_a_loops_body_sees_what_its_last_pass_made(op, kind):
    assert kind_of(LOOP.format(op), "early") is kind
