"""Weights, branches and leaves that go, and forests of two classes."""

import numpy as np
import pytest

from tests.forests import classic, grown
from tests.harness import ops, optimized
from tests.passes.classical_ml.pipelines import TARGET, attribute, check, pipeline, rows

X, LABELLED = "float[N,3] x", "int64[N] label, float[N,M] y"
A, B, C = ({0: a, 1: b, 2: c} for a, b, c in np.eye(3))
NONE = {0: 0, 1: 0, 2: 0}
SMALL, LARGE = (0, "LEQ", 0, A, B), (1, "LEQ", 0, (2, "LEQ", 1, B, NONE), C)


def classifier(trees, classes=3, **others):
    return pipeline(X, "label, y = Votes(x)", {"y": classic(trees, classes, **others)}, LABELLED)


def regressor(trees, **others):
    return pipeline(X, "y = Trees(x)", {"y": classic(trees, **others)})


@pytest.mark.parametrize("others", [{}, {"post_transform": "SOFTMAX"}, {"dtype": np.float32}])
def test_zero_weights_go_but_for_one_tree_and_one_in_each_leaf(others):
    result = check(classifier([LARGE, SMALL, LARGE], **others), "Votes", rows(3))
    assert list(attribute(result, "class_treeids")) == [0] * 3 + [1] * 6 + [2] * 3


def test_a_class_with_only_zeros_still_wins_over_negative_scores():
    low = (0, "LEQ", 0, {0: -1, 1: 0, 2: -2}, {0: 0, 1: -1, 2: -3})
    result = check(classifier([low, low]), "Votes", rows(3))
    assert len(attribute(result, "class_ids")) == 10


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE"])
def test_a_target_with_only_zeros_keeps_its_base_value(aggregate):
    others = {"base_values": [1.0, 2.0, 3.0], "aggregate_function": aggregate}
    result = check(regressor([SMALL, LARGE], targets=3, **others), "Trees", rows(3))
    assert len(attribute(result, "target_ids")) == 9


@pytest.mark.parametrize(
    "trees, others",
    [
        ([SMALL, LARGE], {"aggregate_function": "MIN"}),
        ([SMALL, LARGE], {"aggregate_function": "MAX"}),
        ([SMALL, (0, "EQ", 1, A, (0, "EQ", 2, B, C))], {}),
        ([(0, "LEQ", 0, {0: 1, 1: 0}, {0: 2}), (1, "LEQ", 0, {0: 1}, {0: 3, 1: 0})], {}),
    ],
    ids=["least", "most", "equality", "no tree names the class in each leaf"],
)
def test_zero_weights_that_count_stay(trees, others):
    model = regressor(trees, targets=3, **others)
    result = check(model, "Trees", rows(3).round())
    assert len(attribute(result, "target_ids")) == len(attribute(model, "target_ids"))


FORK = (1, "LT", 1, 2.0, 3.0)


@pytest.mark.parametrize("dtype", [None, np.float32])
@pytest.mark.parametrize(
    "tree, nodes",
    [
        ((0, "LT", 0, 1.0, 1.0), 1),
        ((0, "LT", 0, (1, "LT", 0, 1.0, 1.0), (2, "LT", 0, 1.0, 1.0)), 1),
        ((0, "LT", 0, FORK, FORK), 3),
        ((2, "LT", 0, 5.0, (0, "LT", 0, (2, "LT", 1, FORK, FORK), FORK)), 5),
        ((0, "LT", 0, 1.0, 1.5), 3),
        ((0, "LT", 0, FORK, (1, "LT", 2, 2.0, 3.0)), 7),
        ((0, "LT", 0, FORK, (2, "LT", 1, 2.0, 3.0)), 7),
        ((0, "LT", 0, FORK, (1, "GT", 1, 2.0, 3.0)), 7),
        ((0, "LT", 0, FORK, (*FORK, True)), 7),
        ((0, "LT", 0, {0: 1.0}, {1: 1.0}), 3),
        ((0, "LT", 0, {0: 1.0, 1: 2.0}, {0: 1.0, 1: 3.0}), 3),
        ((0, "LT", 0, {0: 1.0, 1: 2.0}, {0: 1.0}), 3),
    ],
)
def test_a_branch_goes_if_its_sides_agree(tree, nodes, dtype):
    model = regressor([FORK, tree, FORK], targets=2, dtype=dtype)
    result = check(model, "Trees", rows(3), skip=["share_equal_leaves"])
    assert list(attribute(result, "nodes_treeids")).count(1) == nodes


def test_equal_leaves_are_shared_on_true_sides_within_a_tree():
    chain = (0, "LEQ", -1, 1.0, (1, "LEQ", 0, 2.0, (2, "LEQ", 1, 1.0, (0, "LEQ", 2, 2.0, 1.0))))
    result = check(regressor([chain, chain]), "Trees", rows(3))
    assert list(attribute(result, "target_weights")) == [1, 2, 1] * 2


@pytest.mark.parametrize(
    "damage",
    [{"nodes_truenodeids": [9, 0, 0]}, {"nodes_values": [1.0]}, {"nodes_modes": [1, 2, 3]}],
)
def test_damaged_trees_are_left_alone(damage):
    model = regressor([(0, "LT", 0, 1.0, 1.0)], **damage)
    assert optimized(model, **TARGET).graph.node == model.graph.node


def stumps(leaf, count=250):
    rng = np.random.default_rng(0)
    return [grown(rng, 1, lambda r: (r.integers(3), "LEQ", r.normal()), leaf) for _ in range(count)]


MARGINS, SHARES = stumps(lambda r: r.normal() / 9), stumps(lambda r: r.random() / 250)


@pytest.mark.parametrize(
    "trees, others",
    [(MARGINS, {"post_transform": "LOGISTIC", "base_values": [0.3]}), (MARGINS, {})],
)
def test_two_classes_take_one_sum(trees, others):
    check(classifier(trees, 2, **others), "Trees LinearClassifier", rows(3), **TARGET)


@pytest.mark.parametrize(
    "trees, classes, others, options",
    [
        (MARGINS, 2, {}, {}),
        (MARGINS[:10], 2, {}, TARGET),  # one row would be slower
        (MARGINS, 3, {}, TARGET),
        (MARGINS, 2, {"base_values": [0.3, 0.3]}, TARGET),
        (SHARES, 2, {}, TARGET),
        (MARGINS, 2, {"post_transform": "SOFTMAX"}, TARGET),
        ([*MARGINS, (0, "LEQ", 0, {1: 1}, {1: 2})], 2, {}, TARGET),
    ],
)
def test_other_classifiers_stay(trees, classes, others, options):
    check(classifier(trees, classes, **others), None, rows(3), **options)


def test_a_node_that_went_pays_for_one_more():
    attrs = {"t": {"offset": [0.5], "scale": [0.3]}, "y": classic(MARGINS[:50], 2)}
    model = pipeline(X, "t = Scaler(x) label, y = Votes(t)", attrs, LABELLED)
    assert ops(optimized(model, **TARGET)) == ["TreeEnsembleRegressor", "LinearClassifier"]
    check(classifier(MARGINS[:50], 2), None, rows(3), **TARGET)
