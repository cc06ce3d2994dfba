import pytest

from graphopt.analysis.finite import fails_with_value, mask_numbers
from tests.harness import loaded, untyped_sketch

PROJECTIONS = """n = LayerNormalization(x, g) p = MatMul(n, w) q = Mul(p, 0.5) k = MatMul(n, w)
    t = MatMul(n, w) v = Add(t, g) y = Where(c, 0.0, -Infinity)"""


def values(body):
    return loaded(untyped_sketch("float[N,4] x, bool[4] c", body, w=(4, 4), g=(4,)))[1]


@pytest.mark.parametrize(
    ("body", "numbers"),
    [
        ("m = Where(c, 0.0, -9.0) y = Unsqueeze(m, [0])", [0, -9]),
        ("y = Expand([1.0, 2.0], [3, 2])", [1, 2]),
        ("y = Where(c, 0.0, x)", None),
        ("m = Where(c, 0.0, -9.0) y = Neg(m)", None),
    ],
)
def test_the_numbers_of_a_mask(body, numbers):
    found = mask_numbers(values(body)["y"])
    assert (None if found is None else found.tolist()) == numbers


@pytest.mark.parametrize(
    ("old", "new", "proved"),
    [
        ("", "", True),
        ("LayerNormalization(x, g)", "Relu(x)", False),
        ("k = MatMul(n", "k = MatMul(x", False),
        ("Mul(p, 0.5)", "Exp(p)", False),
        ("Add(t, g)", "Add(t, x)", False),
        ("-Infinity", "Infinity", False),
        ("-Infinity", "NaN", False),
        ("-Infinity", "x", False),
    ],
)
def test_scores_fail_with_the_values_only_if_all_come_from_one_normalization(old, new, proved):
    v = values(PROJECTIONS.replace(old, new))
    assert fails_with_value(v["q"], v["k"], v["v"], v["y"]) == proved
