"""Linear models take in scalers, encoders, IDF and support vectors; unread columns go."""

import numpy as np
import pytest

from tests.forests import classic
from tests.harness import ops, optimized
from tests.passes.classical_ml.pipelines import (
    TARGET,
    attribute,
    check,
    learned,
    pipeline,
    rows,
    scaler,
)

X, LABELLED = "float[N,6] x", "int64[N] label, float[N,M] y"
HEADS = {
    "LinearClassifier": "label, y = LinearClassifier(t)",
    "LinearRegressor": "y = LinearRegressor(t)",
    "Gemm": "y = Gemm<transB=1>(t, w, bias)",
    "MatMul": "y = MatMul(t, turned)",
}


def linear(inputs, body, attrs, weights, head="LinearRegressor", **keywords):
    """`weights` has a row for each score. The body makes `t`."""
    bias = learned(len(weights), seed=5)
    own = {"coefficients": weights.ravel().tolist(), "intercepts": bias.tolist()}
    if head == "LinearClassifier":
        own |= {"classlabels_ints": list(range(len(weights))), "post_transform": "SOFTMAX"}
        keywords["outputs"] = LABELLED
    elif head == "LinearRegressor":
        own |= {"targets": len(weights)} if len(weights) > 1 else {}
    else:
        own, keywords = {}, keywords | {"w": weights, "bias": bias, "turned": weights.T.copy()}
    return pipeline(inputs, f"{body} {HEADS[head]}", attrs | {"y": own}, **keywords)


def modest(x):
    """Huge numbers would hide the errors of all other rows."""
    return np.where(np.isfinite(x) & (abs(x) > 99), 0, x)


ROWS = modest(rows(6, odd=0.05))


@pytest.mark.parametrize("head", HEADS)
def test_a_scaler_goes_into_the_weights(head):
    weights = learned(3, 6) * [1, 1, 0, 1, 1, 1]  # a weight of 0 still makes NaN of an infinity
    model = linear(X, "t = Scaler(x)", {"t": scaler(6)}, np.float32(weights), head)
    check(model, head.replace("MatMul", "Gemm"), ROWS)


@pytest.mark.parametrize("second, expected", [("[0, 2, 4]", ""), ("[0, 0, 2]", "Pick")])
def test_picked_columns_are_read_in_place_only_if_all_are_read(second, expected):
    body = f"""a = Pick(x, [5, 1, 3]) b = Scaler(a) c = Pick(x, {second}) d = Div(c, 0.3)
        t = Concat<axis=1>(b, d)"""
    check(linear(X, body, {"b": scaler(3)}, learned(2, 6)), f"{expected} LinearRegressor", ROWS)


@pytest.mark.parametrize("offset, scale", [(1e5, 1.0), (100.0, 300.0), (2000.0, 0.001)])
def test_a_far_offset_is_still_taken_off_first(offset, scale):
    attrs = {"t": {"offset": [offset] * 6, "scale": [scale] * 6}}
    model = linear(X, "t = Scaler(x)", attrs, learned(2, 6))
    check(model, "Sub LinearRegressor", offset + ROWS / scale)


@pytest.mark.parametrize(
    "attrs, weights, head",
    [
        (scaler(6), np.float32([[1, 2, 3] * 2, [3, 2, 1] * 2]), "LinearClassifier"),  # ties
        ({"offset": [0.0], "scale": [1e-44]}, learned(2, 6) / 99, "LinearRegressor"),
        ({"offset": [0.0], "scale": [3e38]}, learned(2, 6) * 9, "LinearRegressor"),
        ({"offset": [1.0], "scale": [0.0]}, learned(2, 6), "LinearRegressor"),
    ],
)
def test_scalers_that_stay(attrs, weights, head):
    check(linear(X, "t = Scaler(x)", {"t": attrs}, weights, head), None, ROWS)


def test_a_wide_scaler_that_stays_is_spelled_out_for_a_target():
    model = pipeline("float[N,300] x", "y = Scaler(x)", {"y": scaler(300)})
    check(model, "Sub Mul", modest(rows(300, 9)), **TARGET)
    check(model, None, rows(300, 9))
    check(pipeline(X, "y = Scaler(x)", {"y": scaler(6)}), None, ROWS, **TARGET)


def encoded(categories, **others):
    steps = [
        f"a{n} = Pick(x, [{n}]) b{n} = Cast<to=7>(a{n}) c{n} = OneHotEncoder(b{n})"
        for n in range(3)
    ]
    body = f"""{" ".join(steps)} d = Concat<axis=-1>(c0, c1, c2) e = Flatten(d)
        f = Pick(x, [3, 4]) g = Concat<axis=1>(e, f) t = Scaler(g)"""
    attrs = {
        f"c{n}": {"cats_int64s": [each + n for each in categories], **others} for n in range(3)
    }
    width = 3 * len(categories) + 2
    return linear(X, body, attrs | {"t": scaler(width)}, learned(2, width), "LinearClassifier")


def test_one_hot_columns_become_a_table():
    x = np.concatenate([rows(6)[:, :3], ROWS[:, 3:]], axis=1)
    expected = "Pick Cast Max Min Add Gather Flatten Pick Concat LinearClassifier"
    check(encoded([2, -3, *range(4, 16), 0]), expected, x)


@pytest.mark.parametrize("model", [encoded([*range(14), 10**9]), encoded(range(15), zeros=0)])
def test_sparse_categories_and_strict_encoders_stay(model):
    assert ops(optimized(model, **TARGET)).count("OneHotEncoder") == 3


def test_strings_find_their_rows_of_the_table():
    words = [f"w{n}" for n in range(1500)]
    body, attrs = "a = OneHotEncoder(x) t = Flatten(a)", {"a": {"cats_strings": words}}
    model = linear("string[N,1] x", body, attrs, learned(1, 1500))
    x = np.array([*words[::70], "other", ""])[:, None]
    check(model, "CategoryMapper Gather Flatten LinearRegressor", x, **TARGET)


TERMS = 32 + 32 * 32
TOKENS = "int64[N,12] x"
TEXTS = np.vstack([np.random.default_rng(0).integers(0, 33, (60, 12)), np.full((1, 12), -1)])
COUNTER = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 0,
    "ngram_counts": [0, 32],
    "ngram_indexes": np.random.default_rng(0).permutation(TERMS).tolist(),
    "pool_int64s": [*range(32), *(n for a in range(32) for b in range(32) for n in (a, b))],
}
IDF = abs(learned(TERMS)) + 1


def weighted(norm, head="LinearRegressor", middle="b = Mul(a, idf)", idf=IDF, counter=COUNTER):
    body, attrs = (
        f"a = TfIdfVectorizer(x) {middle} t = Normalizer(b)",
        {"a": counter, "t": {"norm": norm}},
    )
    return linear(TOKENS, body, attrs, learned(3, TERMS), head, idf=idf)


@pytest.mark.parametrize(
    "model, expected",
    [
        (weighted("L2", "LinearClassifier"), "Mul Gemm Sqrt LinearRegressor Div LinearClassifier"),
        (weighted("L1", idf=-IDF), "Gemm LinearRegressor Div LinearRegressor"),
        (weighted("L2", "MatMul"), "Mul Gemm Sqrt MatMul Div"),
        (weighted("L1", "Gemm"), "Gemm MatMul Div Add"),
        (
            weighted("L1", "MatMul", "c = Add(a, 1.0) d = Log(c) b = Mul(idf, d)"),
            "Add Log Gemm MatMul Div",
        ),
    ],
)
def test_idf_goes_into_the_weights_and_the_norm_comes_last(model, expected):
    check(model, f"TfIdfVectorizer {expected}", TEXTS, **TARGET)


@pytest.mark.parametrize(
    "model",
    [
        weighted("MAX"),
        weighted("L2", idf=IDF * np.float32(1e-25)),
        weighted("L1", middle="c = Add(a, 0.5) d = Log(c) b = Mul(idf, d)"),
        weighted("L1", counter=COUNTER | {"mode": "TFIDF", "weights": learned(TERMS).tolist()}),
    ],
)
def test_norms_that_stay(model):
    check(model, None, TEXTS, **TARGET)


def test_idf_without_a_norm():
    body = "a = TfIdfVectorizer(x) t = Mul(a, idf)"
    model = linear(TOKENS, body, {"a": COUNTER}, learned(3, TERMS), idf=IDF)
    check(model, "TfIdfVectorizer LinearRegressor", TEXTS)


@pytest.mark.parametrize(
    "test, expected",
    [
        ("Cast<to=9>(a)", "TfIdfVectorizer"),
        ("Greater(a, 0.0)", "TfIdfVectorizer"),
        ("Greater(a, 1.0)", None),
    ],
)
def test_terms_are_marked_without_counting(test, expected):
    body = f"a = TfIdfVectorizer(x) b = {test} y = Cast<to=1>(b)"
    check(pipeline(TOKENS, body, {"a": COUNTER}), expected, TEXTS)


READ = sorted(COUNTER["ngram_indexes"][::20])


def test_only_the_terms_that_are_read_are_counted():
    weights = learned(2, TERMS) * np.isin(np.arange(TERMS), READ)
    trees = classic([(column, "LEQ", 0.5, 0.0, float(column)) for column in READ])
    models = [
        linear(TOKENS, "t = TfIdfVectorizer(x)", {"t": COUNTER}, weights),
        pipeline(TOKENS, "t = TfIdfVectorizer(x) y = Trees(t)", {"t": COUNTER, "y": trees}),
        pipeline(TOKENS, f"t = TfIdfVectorizer(x) y = Pick(t, {READ})", {"t": COUNTER}),
    ]
    for model, rest in zip(models, ("LinearRegressor", "Trees", ""), strict=True):
        result = check(model, f"TfIdfVectorizer {rest}", TEXTS)
        assert len(attribute(result, "ngram_indexes")) == len(READ)


def test_a_column_with_the_weight_0_stays_unless_it_holds_counts():
    weights = np.float32(learned(3, 5) * [1, 0, 1, 1, 1])
    result = check(linear(X, "t = Pick(x, [0, 1, 2, 3, 5])", {}, weights), None, ROWS)
    assert len(attribute(result, "coefficients")) == 15


def test_columns_are_picked_before_they_are_worked_on():
    imputer = {"imputed_value_floats": learned(6).tolist(), "replaced_value_float": np.nan}
    body = "a = Imputer(x) b = Scaler(a) c = Sub(w, b) y = Pick(c, [4, 1])"
    model = pipeline(X, body, {"a": imputer, "b": scaler(6)}, w=learned(6))
    assert ops(check(model, None, ROWS))[0] == "ArrayFeatureExtractor"
    shared = pipeline(
        X, "b = Scaler(x) y = Pick(b, [4, 1])", {"b": scaler(6)}, "float[N,M] y, float[N,6] b"
    )
    assert ops(check(shared, None, ROWS))[0] == "Scaler"


def machine(classes, kernel="LINEAR", vectors=None, **others):
    vectors = learned(30, 6) if vectors is None else vectors
    attrs = others | {
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.0, 3.0],
        "support_vectors": vectors.ravel().tolist(),
        "coefficients": others.get(
            "coefficients", learned(max(classes - 1, 1) * 30, seed=1).tolist()
        ),
        "rho": learned(max(classes * (classes - 1) // 2, 1)).tolist(),
    }
    if not classes:
        return pipeline(X, "y = SVMRegressor(x)", {"y": attrs | {"n_supports": 30}})
    attrs |= {
        "classlabels_ints": list(range(classes)),
        "vectors_per_class": [30 // classes] * classes,
    }
    return pipeline(X, "label, y = SVMClassifier(x)", {"y": attrs}, LABELLED)


@pytest.mark.parametrize(
    "model, count",
    [
        (machine(0), 2),
        (machine(2), 3),
        (machine(3), 6),
        (machine(2, prob_a=[-1.5], prob_b=[0.1]), 3),
        (machine(0, "RBF"), 30),
        (machine(0, vectors=abs(learned(30, 6)), coefficients=[0.3] * 30), 30),  # infinity stays so
        (machine(2, vectors=learned(30, 6).round(), coefficients=[1.0, -1.0] * 15), 30),  # ties
    ],
)
def test_linear_support_vectors_add_up(model, count):
    assert len(attribute(check(model, None, ROWS), "support_vectors")) == 6 * count
