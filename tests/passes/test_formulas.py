import pytest

from graphopt.passes.formulas import Number, Op, Variable
from tests.harness import loaded, untyped_sketch

a, b, k = Variable(), Variable(), Number()
exp = Op("Exp", a)
GATED = a * (1 + exp) / 2


def matched(formula, body, inputs="float[N,4] x, float[N,4] z"):
    return formula.match(loaded(untyped_sketch(inputs, body))[1]["y"].producer)


@pytest.mark.parametrize(
    ("body", "scale"),
    [
        ("e = Exp(x) s = Add(e, 1.0) h = Mul(x, 0.5) y = Mul(h, s)", 1),
        ("e = Exp(x) s = Add(1.0, e) h = Div(s, 2.0) y = Mul(h, x)", 1),
        ("e = Exp(x) h = Mul(e, 0.5) s = Add(h, 0.5) y = Mul(x, s)", 1),
        ("e = Exp(x) s = Add(e, 1.0) y = Mul(x, s)", 2),
        ("e = Exp(x) s = Sub(-1.0, e) y = Mul(x, s)", -2),
        ("e = Exp(x) s = Add(e, 1.001) y = Mul(x, s)", None),
        ("e = Exp(z) s = Add(e, 1.0) y = Mul(x, s)", None),
        ("e = Exp(x) s = Add(e, 1.0) y = Div(x, s)", None),
        ("e = Exp(x) s = Add(e, [[[1.0]]]) y = Mul(x, s)", None),  # it raises the rank
        ("e = Exp(x) s = Add(e, [1.0, 1.0, 1.0, 2.0]) y = Mul(x, s)", None),
    ],
)
def test_numbers_may_stand_anywhere_and_operands_in_any_order(body, scale):
    found = matched(GATED, body)
    assert (found and found.scale) == scale
    assert found is None or (found.value(a).name, found.node(exp).op) == ("x", "Exp")


@pytest.mark.parametrize(
    ("formula", "body", "scale"),
    [
        (a**3, "y = Pow(x, 3.0)", 1),
        (a**3, "q = Mul(x, x) y = Mul(x, q)", 1),
        (a**3, "q = Pow(x, 2.0) y = Mul(q, x)", 1),
        (a**3, "q = Mul(x, x) y = Mul(q, z)", None),
        (a**2, "y = Pow(x, 4.0)", None),
        (exp**2, "e = Exp(x) d = Mul(e, 3.0) y = Pow(d, 2.0)", 9),
        (b / exp**0.5, "e = Exp(x) r = Sqrt(e) y = Div(z, r)", 1),
        (b / exp**0.5, "e = Exp(x) r = Sqrt(e) i = Reciprocal(r) y = Mul(i, z)", 1),
        (b / exp**0.5, "e = Exp(x) i = Pow(e, -0.5) y = Mul(z, i)", 1),
        (b / exp**0.5, "e = Exp(x) r = Sqrt(e) y = Div(r, z)", None),
        (exp**0.5, "e = Exp(x) n = Neg(e) y = Sqrt(n)", None),
        (a * exp, "e = Exp(x) q = Mul(x, x) r = Sqrt(q) y = Mul(r, e)", None),  # that is |x|
        (a - exp, "e = Exp(x) y = Sub(x, e)", 1),
        (a - exp, "e = Exp(x) n = Neg(e) y = Add(n, x)", 1),
        (a - exp, "e = Exp(x) y = Sub(e, x)", -1),
        (a - exp, "e = Exp(x) y = Add(x, e)", None),
        (Op("Tanh", 2 * a) * a, "d = Div(x, 0.5) t = Tanh(d) y = Mul(t, x)", 1),
        (Op("Tanh", 2 * a) * a, "d = Mul(x, 3.0) t = Tanh(d) y = Mul(t, x)", None),
    ],
)
def test_powers_and_sums(formula, body, scale):
    found = matched(formula, body)
    assert (found and found.scale) == scale


def test_an_exact_match_has_no_factor_left_over():
    for body, exact in (("e = Exp(x) y = Sub(x, e)", True), ("e = Exp(x) y = Sub(e, x)", False)):
        node = loaded(untyped_sketch("float[4] x", body))[1]["y"].producer
        assert bool((a - exp).match_exactly(node)) == exact


@pytest.mark.parametrize(("kind", "wide", "fits"), [("float16", 1, True), ("float", 10, False)])
def test_only_a_widening_cast_is_seen_through(kind, wide, fits):
    body = f"c = Cast<to={wide}>(x) t = Tanh(x) d = Cast<to={wide}>(t) y = Mul(c, d)"
    assert bool(matched(a * Op("Tanh", a), body, f"{kind}[4] x")) == fits


def test_a_number_is_noted_may_be_omitted_and_is_the_same_wherever_it_stands():
    shifted = Op("Log", exp + k)
    assert matched(shifted, "e = Exp(x) s = Add(e, 0.25) y = Log(s)").notes[k] == 0.25
    assert matched(shifted, "e = Exp(x) y = Log(e)").notes[k] == 0
    twice = Op("Max", exp * k, Op("Sin", a) * k)
    body = "e = Exp(x) s = Sin(x) p = Mul(e, 3.0) q = Mul(s, {}) y = Max(p, q)"
    assert matched(twice, body.format(3.0)).notes[k] == 3
    assert matched(twice, body.format(4.0)) is None


def test_alternatives_and_conditions():
    elu = Op("Elu", a, where=lambda node: node.attrs.get("alpha", 1) == 1)
    either = a * (exp | elu)
    found = matched(either, "e = Elu(x) y = Mul(x, e)")
    assert (elu in found.parts, exp in found.parts) == (True, False)
    assert matched(either, "e = Elu<alpha=2.0>(x) y = Mul(x, e)") is None
