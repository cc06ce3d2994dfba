"""Scalers, imputers and encoders go into the splits of trees."""

import numpy as np
import pytest

from tests.forests import classic, compact
from tests.harness import assert_equivalent, ops, optimized, run
from tests.passes.classical_ml.pipelines import (
    ODD,
    TARGET,
    attribute,
    check,
    learned,
    pipeline,
    rows,
    scaler,
)

X = "float[N,3] x"
LIMITS = [0.0, 0.1, -1.7, 1e-9, 333.3, -3e38, np.inf]


def stumps(mode="LEQ", tracks=False, limits=LIMITS, columns=range(3)):
    """Each has a weight of its own, so the sum shows each turn."""
    splits = [(column, mode, limit) for column in columns for limit in limits]
    return [(*split, 2.0**place, 0.0, tracks) for place, split in enumerate(splits)]


def require_same_at_edges(model, result, thresholds):
    """The side changes only once, so it is enough that the floats beside each threshold agree."""
    with np.errstate(over="ignore"):
        beside = [np.nextafter(thresholds, thresholds.dtype.type(end)) for end in (-np.inf, np.inf)]
    x = np.tile(np.concatenate([thresholds, *beside, ODD])[:, None], 3)
    np.testing.assert_array_equal(run(result, {"x": x})["y"], run(model, {"x": x})["y"])


SCALINGS = [
    "t = Scaler(x)",
    "a = Sub(x, [1000.1, 0.3, -7.0]) t = Div(a, [0.003, 7.0, 1e20])",
    "a = Mul([0.3, 1e-30, 3.0], x) t = Add(a, 0.7)",
    "a = Sub([1.0, 2.5, 0.1], x) t = Mul(a, -0.3)",
    "a = Cast<to=11>(x) b = Sub(a, mean) c = Div(b, spread) t = Cast<to=1>(c)",
    "a = Pick(x, [2, 0, 1]) b = Scaler(a) t = Gather<axis=1>(b, [1, -1, 0])",
    "a = Slice(x, [1], [3], [1]) b = Mul(a, 0.3) c = Pick(x, [0]) t = Concat<axis=1>(b, c)",
    "a, b = Split<axis=1>(x, [1, 2]) c = Mul(a, 0.3) t = Concat<axis=-1>(b, c)",
]


@pytest.mark.parametrize(
    "scaling, mode, tracks",
    [
        *((scaling, "LEQ", False) for scaling in SCALINGS),
        *((SCALINGS[1], mode, tracks) for mode in ("GT", "LEQ") for tracks in (False, True)),
        (SCALINGS[0], "LT", True),
        (SCALINGS[0], "GTE", False),
    ],
)
def test_a_moved_threshold_sends_each_float_the_same_way(scaling, mode, tracks):
    attrs = {"t" if "t = Scaler" in scaling else "b": scaler(3)} if "Scaler" in scaling else {}
    limits = LIMITS if mode in ("LEQ", "GT") else LIMITS[:5]
    attrs["y"] = classic(stumps(mode, tracks, limits))
    doubles = {"mean": np.array([0.1, 9, -3.3]), "spread": np.array([0.7, 3, 11.1])}
    model = pipeline(X, f"{scaling} y = Trees(t)", attrs, **doubles)
    result = check(model, "Trees", rows(3))
    require_same_at_edges(model, result, np.float32(attribute(result, "nodes_values")))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op, ml", [("Trees", 3), ("TreeEnsemble", 5)])
def test_thresholds_in_tensors(op, ml, dtype):
    trees = [
        (c, mode, t, (0, mode, 9, true, 0.5), false) for c, mode, t, true, false, _ in stumps()
    ]
    attrs = compact(trees, dtype) if ml == 5 else classic(trees, dtype=dtype)
    kind = "float" if dtype == np.float32 else "double"
    body, output = f"{SCALINGS[1]} y = {op}(t)", f"{kind if ml == 5 else 'float'}[N,M] y"
    model = pipeline(f"{kind}[N,3] x", body, {"y": attrs}, output, ml, floats=dtype)
    result = check(model, op, rows(3, dtype=dtype))
    name = "nodes_splits" if ml == 5 else "nodes_values" + "_as_tensor" * (dtype == np.float64)
    require_same_at_edges(model, result, attribute(result, name).astype(dtype))


def test_doubles_stay_scaled_where_thresholds_must_be_floats():
    attrs = {"y": classic(stumps())}
    model = pipeline(
        "double[N,3] x", "t = Mul(x, 0.3) y = Trees(t)", attrs, ml=1, floats=np.float64
    )
    check(model, None, rows(3, dtype=np.float64))


@pytest.mark.parametrize(
    "scaling, mode",
    [
        ("t = Mul(x, [0.3, 0.0, 2.0])", "LEQ"),  # 0 times infinity
        ("t = Add(x, [0.3, Infinity, 2.0])", "LEQ"),
        ("t = Div(0.3, x)", "LEQ"),
        ("t = Mul(x, x)", "LEQ"),
        ("t = Mul(x, [0.3, -0.3, 2.0])", "LEQ"),  # two kinds of split are slower than one
        ("t = Mul(x, 0.5)", "EQ"),
        ("t = Mul(x, 0.5)", "NEQ"),
        ("t = Gather(x, [0, 0])", "LEQ"),
    ],
)
def test_what_no_threshold_can_stand_for_stays(scaling, mode):
    attrs = {"y": classic(stumps(mode) * 3)}
    check(pipeline(X, f"{scaling} y = Trees(t)", attrs), None, rows(3))


def test_a_split_for_equality_may_read_a_column_that_is_not_scaled():
    body = (
        "a = Pick(x, [2]) b = Pick(x, [0, 1]) c = Scaler(b) t = Concat<axis=1>(a, c) y = Trees(t)"
    )
    trees = [(0, "EQ", 2, (1, "LEQ", 0.2, 1.0, 2.0), (2, "LEQ", 0.2, 3.0, 4.0))]
    check(pipeline(X, body, {"c": scaler(2), "y": classic(trees)}), "Trees", rows(3).round())


def test_forests_that_share_a_scaler_move_together():
    body = "t = Scaler(x) a = Trees(t) b = Trees(t) y = Add(a, b)"
    attrs = {"t": scaler(3), "a": classic(stumps()), "b": classic(stumps("GT"))}
    check(pipeline(X, body, attrs), "Trees Trees Add", rows(3))


def test_learned_scales_before_trees_are_not_joined():
    trees = classic([(0, "EQ", 0.5, 1.0, 0.0)])
    body = "a = Mul(x, first) t = Mul(a, second) y = Trees(t)"
    weights = {"first": learned(16), "second": learned(16, seed=1)}
    check(pipeline("float[N,16] x", body, {"y": trees}, **weights), None, rows(16))


@pytest.mark.parametrize("gap, expected", [(np.nan, "Trees"), (-1.0, "Imputer Trees")])
def test_nan_goes_where_its_stand_in_went(gap, expected):
    imputer = {"imputed_value_floats": [0.3, -5.0, 7.0], "replaced_value_float": gap}
    attrs = {"a": imputer, "t": scaler(3), "y": classic(stumps(limits=LIMITS[:3]))}
    check(pipeline(X, "a = Imputer(x) t = Scaler(a) y = Trees(t)", attrs), expected, rows(3))


ENCODED = """a = Pick(x, [0, 1]) b = Cast<to=7>(a) c = OneHotEncoder(b) d = Reshape(c, [-1, 10])
    e = Pick(x, [2]) t = Concat<axis=1>(d, e)"""
CATEGORIES = {"cats_int64s": [0, 3, -2, 1, 40]}
BY_CATEGORY = classic(stumps(limits=[0.5], columns=range(11)) + stumps(limits=[2, -1], columns=[1]))


@pytest.mark.parametrize("ending", ["y = Trees(t)", "u = Scaler(t) y = Trees(u)"])
def test_a_split_on_a_one_hot_column_asks_for_the_category(ending):
    attrs = {"c": CATEGORIES, "u": scaler(11), "y": BY_CATEGORY}
    check(pipeline(X, f"{ENCODED} {ending}", attrs), "Cast Cast Concat Trees", rows(3))


def test_categories_in_strings_and_whole_numbers():
    body = """a = OneHotEncoder(s) b = OneHotEncoder(n) c = Concat<axis=-1>(a, b)
        d = Reshape(c, [-1, 10]) e = Scaler(x) t = Concat<axis=1>(d, e) y = Trees(t)"""
    attrs = {
        "a": {"cats_strings": list("ebcad")},
        "b": CATEGORIES,
        "e": scaler(1),
        "y": BY_CATEGORY,
    }
    model = pipeline("string[N,1] s, int64[N,1] n, float[N,1] x", body, attrs, ml=1)
    numbers = np.resize([0, 3, -2, 1, 40, 2, 2**32 + 3], (200, 1))
    feeds = {"s": np.resize([*"abcdef", "", "ab"], (200, 1)), "n": numbers, "x": rows(1)}
    check(model, "CategoryMapper Concat Cast Concat Trees", feeds)


@pytest.mark.parametrize(
    "encoder, trees",
    [
        (CATEGORIES | {"zeros": 0}, BY_CATEGORY),  # it is to refuse unknown categories
        ({"cats_int64s": [0, 3, 3, 1, 40]}, BY_CATEGORY),
        ({"cats_int64s": [0, 3, -2, 1, 2**24 + 1]}, BY_CATEGORY),
        (CATEGORIES, classic(stumps("GT", limits=[0.5], columns=range(11)))),
        (CATEGORIES, classic(stumps(limits=[0.5], columns=range(11)) * 40)),  # slower
    ],
)
def test_encoders_that_stay(encoder, trees):
    model = pipeline(X, f"{ENCODED} y = Trees(t)", {"c": encoder, "y": trees})
    x = np.resize(np.float32([0, 3, 1, 1]), (20, 3))
    result = optimized(model, **TARGET)
    assert "OneHotEncoder" in ops(result)
    assert_equivalent(model, result, [{"x": x}])


def ladders(mode="LEQ", tracks=(False,), count=150):
    """In each tree, the true side goes on and the false side is a leaf."""
    rng, trees = np.random.default_rng(0), []
    for _ in range(count):
        tree = 0.0
        for _ in range(12):
            threshold = rng.choice([2.0, 1.5, 3.25, 0.0, np.inf], p=[0.3, 0.3, 0.3, 0.05, 0.05])
            leaf = float(rng.integers(1, 999))
            tree = (rng.integers(3), mode, threshold, tree, leaf, rng.choice(tracks))
        trees.append(tree)
    return pipeline(X, "y = Trees(x)", {"y": classic(trees)})


@pytest.mark.parametrize("mode", ["LEQ", "LT"])
@pytest.mark.parametrize("tracks, filling", [((False,), "Imputer"), ((False, True), "")])
def test_turned_splits_send_each_float_the_same_way(mode, tracks, filling):
    model = ladders(mode, tracks)
    result = check(model, f"{filling} Neg Concat Trees", rows(3), **TARGET)
    require_same_at_edges(model, result, np.float32([2.0, 1.5, 3.25, 0.0, np.inf]))


@pytest.mark.parametrize(
    "mode, count, options", [("LEQ", 150, {}), ("LEQ", 20, TARGET), ("GT", 150, TARGET)]
)
def test_splits_that_are_not_turned(mode, count, options):
    check(ladders(mode, count=count), None, rows(3), **options)
