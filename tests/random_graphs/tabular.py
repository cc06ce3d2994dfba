"""Random pipelines of classical machine learning: columns are prepared, and a model reads them."""

from contextlib import suppress

import numpy as np

from graphopt.ir.facts import ML_DOMAIN
from tests import forests
from tests.random_graphs import computing
from tests.random_graphs.draft import F32, F64, I64, Draft, Rejected


def random_pipeline(rng):
    """As `random_model`."""
    g = Draft(rng)
    g.float, g.ml_opset = F32, g.choice([1, 3, 3, 5])
    options = {"target": "onnxruntime"} if g.chance(50) else {}
    x = g.input([g.choice(["N", "N", 40]), g.between(2, 7)])
    with suppress(Rejected):
        parts = [_prepared(g, x) for _ in range(g.choice([1, 1, 2, 3]))]
        table = g.op("Concat", *parts, axis=g.axis(2, 1)) if len(parts) > 1 else parts[0]
        table = _step(g, table) if g.chance(30) else table
        for _ in range(g.choice([1, 1, 2])):
            g.choice([_forest, _forest, _linear, _machine])(g, table)
    return *g.finish(), options, False


def _ml(g, op, *inputs, **attrs):
    return g.op(op, *inputs, domain=ML_DOMAIN, **attrs)


def _numbers(g, count):
    return (g.numbers.normal(size=count) + 0.01).tolist()


def _prepared(g, x):
    x = _pick(g, x) if g.chance(70) else x
    if g.chance(35):
        x = g.choice([_one_hot, _one_hot, _counts])(g, x)
    for _ in range(g.between(0, 2)):
        x = _step(g, x)
    return x


def _pick(g, x):
    width = x.shape[1]
    columns = g.numbers.choice(width, g.between(1, width), replace=g.chance(20)).tolist()
    columns = sorted(columns) if g.chance(60) else columns
    way = g.between(0, 3)
    if way == 0:
        return g.op("Slice", x, [columns[0]], [width], [1], [g.between(1, 2)])
    return (
        g.op("Gather", x, columns, axis=1)
        if way == 1
        else _ml(g, "ArrayFeatureExtractor", x, columns)
    )


def _step(g, x):
    way, count = g.between(0, 7), g.choice([x.shape[1]] * 3 + [1])
    if way < 3:
        scale = np.abs(_numbers(g, count)) * g.choice([1] * 6 + [-1, 0])
        return _ml(g, "Scaler", x, offset=_numbers(g, count), scale=scale.tolist())
    if way == 3:
        gap = g.choice([np.nan, np.nan, 0.0])
        return _ml(
            g, "Imputer", x, imputed_value_floats=_numbers(g, count), replaced_value_float=gap
        )
    if way == 4:
        wide = g.op("Div", g.op("Cast", x, to=11), g.weight([count], F64, signed=False))
        return g.op("Cast", wide, to=1)
    return _pick(g, x) if way == 5 else computing.affine(g, x, 1)


def _one_hot(g, x):
    x = g.op("Cast", x, to=7) if g.chance(70) else x
    categories = g.numbers.choice(np.arange(-4, 5), g.between(1, 9), replace=g.chance(10)).tolist()
    hot = _ml(g, "OneHotEncoder", x, cats_int64s=categories)
    return g.op("Reshape", hot, [-1, x.shape[1] * len(categories)])


def _counts(g, x):
    pairs = [n for a in (-1, 0, 1) for b in (-1, 0, 1) for n in (a, b)]
    counts = g.op(
        "TfIdfVectorizer",
        g.input([g.inputs[0].type.tensor_type.shape.dim[0].dim_value or "N", 6], I64),
        mode=g.choice(["TF", "TF", "IDF"]),
        min_gram_length=g.between(1, 2),
        max_gram_length=2,
        max_skip_count=g.between(0, 1),
        ngram_counts=[0, 3],
        ngram_indexes=g.numbers.permutation(12).tolist(),
        pool_int64s=[-2, 0, 1, *pairs],
    )
    counts = g.op("Mul", counts, g.weight([12])) if g.chance(60) else counts
    return _ml(g, "Normalizer", counts, norm=g.choice(["L1", "L2"])) if g.chance(60) else counts


def _forest(g, x):
    modes = g.choice([["LEQ"]] * 4 + [["LT"], ["GT"], ["GTE"], forests.MODES])
    tracks, classes, is_compact = g.chance(30), g.choice([0, 0, 2, 2, 3]), g.ml_opset == 5
    scores = 1 if is_compact or (classes == 2 and g.chance(70)) else classes or g.between(1, 2)
    weights = g.choice([[0, 0, 1], [0, 0.25, 0.5, -1]])

    def split(rng):
        threshold = rng.choice([0.5, rng.normal()])
        return rng.integers(x.shape[1]), rng.choice(modes), threshold, tracks and rng.random() < 0.5

    def leaf(rng):
        return rng.choice(weights) if is_compact else dict(enumerate(rng.choice(weights, scores)))

    trees = [forests.grown(g.numbers, g.between(1, 3), split, leaf) for _ in range(g.between(1, 4))]
    if is_compact:
        return _ml(g, "TreeEnsemble", x, **forests.compact(trees))
    dtype = g.choice([None, F32]) if g.ml_opset == 3 else None
    attrs = forests.classic(trees, classes, scores, dtype)
    attrs["base_values"] = _numbers(g, scores) if g.chance(40) else None
    attrs["post_transform"] = g.choice(["NONE", "LOGISTIC"])
    if classes:
        return _ml(g, "TreeEnsembleClassifier", x, outputs=2, **attrs)
    aggregate = g.choice(["SUM", "SUM", "AVERAGE", "MIN", "MAX"])
    return _ml(g, "TreeEnsembleRegressor", x, aggregate_function=aggregate, **attrs)


def _linear(g, x):
    count = g.between(1, 4)
    weights = np.reshape(_numbers(g, count * x.shape[1]), (count, -1))
    weights *= g.numbers.random(x.shape[1]) > g.choice([0, 0.3])
    attrs = {"coefficients": weights.ravel().tolist(), "intercepts": _numbers(g, count)}
    way = g.between(0, 2)
    if way == 0:
        return g.op("MatMul", x, g.constant(weights.T, F32))
    if way == 1:
        return _ml(g, "LinearRegressor", x, targets=count, **attrs)
    labels = list(range(max(count, 2)))
    return _ml(g, "LinearClassifier", x, outputs=2, classlabels_ints=labels, **attrs)


def _machine(g, x):
    vectors = {"support_vectors": _numbers(g, 9 * x.shape[1]), "coefficients": _numbers(g, 9)}
    kernel = {"kernel_type": g.choice(["LINEAR", "RBF"]), "kernel_params": [0.1, 0.0, 3.0]}
    return _ml(g, "SVMRegressor", x, n_supports=9, rho=[0.5], **vectors, **kernel)
