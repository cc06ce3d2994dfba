"""Rounding weights, the measures, and the order in which layers are widened."""

import numpy as np
import pytest

from graphopt import GraphoptError
from graphopt.measure.quality.judging import Quality, judge, pooled
from graphopt.measure.quality.keep import parse_keep
from graphopt.measure.quality.measures import MEASURES
from graphopt.precision.climbing import lowest_height
from graphopt.precision.ladder import Ladder, Rung
from graphopt.precision.layer import Offer
from graphopt.precision.methods.rounding import (
    UNSATURATED_PAIRS,
    Grid,
    error_feedback,
    round_weights,
)
from graphopt.precision.methods.smoothing import Preparation


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("rows", [1, 64, 71])
@pytest.mark.parametrize("with_feedback", [False, True])
def test_no_pair_of_weights_can_saturate(rows, with_feedback):
    weights = np.abs(normal(rows, 200)) * np.sign(normal(200))
    feedback = error_feedback(normal(9, rows) + 3) if with_feedback else None
    rounded = round_weights(weights, UNSATURATED_PAIRS, feedback)
    levels = rounded.levels.astype(int)
    assert np.abs(levels[:-1:2] + levels[1::2]).max(initial=0) * 255 < 2**15
    assert np.abs(rounded.widened() - weights).max() < 0.15


@pytest.mark.parametrize("grid", [UNSATURATED_PAIRS, Grid(-8, 7, 32)])
def test_feedback_lessens_the_error_on_new_inputs(grid):
    mixing, weights = normal(8, 96), normal(96, 50, seed=1)
    seen, new = (normal(600, 8, seed=s) @ mixing + normal(600, 96, seed=s) * 0.2 for s in (2, 3))
    plain, careful = (
        round_weights(weights, grid, f).widened() for f in (None, error_feedback(seen))
    )
    assert (
        np.square(new @ (careful - weights)).mean() < np.square(new @ (plain - weights)).mean() / 3
    )


def test_a_preparation_keeps_the_product():
    x, weights, centre = normal(5, 64), normal(64, 7, seed=1), normal(64, seed=2)
    each = Preparation(centre, np.exp(normal(64, seed=3)), 16)
    got = each.data(x) @ each.weights(weights) + centre @ weights
    np.testing.assert_allclose(got, x @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "want", "got", "score"),
    [
        ("cosine", [[1, 0], [0, 0], [0, 0], [3, 4]], [[0, 2], [0, 0], [1, 0], [6, 8]], 0.5),
        ("correlation", [1, 2, 3], [13, 12, 11], -1),
        ("correlation", [2, 2], [2, 2], 1),
        ("top1", [[0, 1], [1, 0]], [[0, 9], [0, 9]], 0.5),
        (
            "ctc",
            np.eye(3)[[[1, 1, 0, 2], [1, 0, 1, 0]]],
            np.eye(3)[[[0, 1, 2, 2], [1, 1, 1, 0]]],
            0.5,
        ),
        ("overlap", [0.4, 0.4, 0, 0], [0.9, 0.2, 0.4, 0], 1 / 3),
        ("overlap", [0, 0], [0, 0], 1),
    ],
)
def test_measures(name, want, got, score):
    assert MEASURES[name].score(np.float32(want), np.float32(got)) == pytest.approx(score)


def test_a_near_miss_lowers_what_is_expected_although_no_choice_changed():
    want = np.float32([[2, 3]])
    found = judge(parse_keep("top1:0.98"), [(want, want + np.float32([0.3, -0.3]))] * 8, 8)
    assert found.measured == 1 and found.expected < 0.98


def test_the_calibrated_half_counts_as_if_it_were_as_harmed_as_the_other():
    found = pooled(Quality(0.9, 0.9, 0, harm=4), Quality(1, 0.95, 0, harm=1))
    assert (found.measured, found.expected) == pytest.approx((0.95, 0.9))


def test_single_scores_are_correlated_across_sets_and_nan_has_no_quality():
    pairs = [(np.float32([[n]]), np.float32([[-n]])) for n in range(8)]
    assert judge(parse_keep("correlation:0.9"), pairs, 8).measured == pytest.approx(-1)
    spoiled = np.float32([1, 0]), np.float32([np.nan, 0])
    assert judge(parse_keep("top1:0.9"), [spoiled], 1).measured == -np.inf


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cosine", "MEASURE:FLOOR"),
        ("cos:0.9", "no measure 'cos'"),
        ("top1:98", "at most 1"),
        ("top1:nan", "no number"),
        ("absent.py:f:0.9", "absent.py: No such file"),
    ],
)
def test_a_bad_floor_is_refused(text, cause):
    with pytest.raises(GraphoptError, match=cause):
        parse_keep(text)


def rungs(*pairs):
    return [Rung(Offer(f"{cost}", None, (), 0), cost, harm) for cost, harm in pairs]


def test_the_most_harm_for_the_least_cost_is_undone_first():
    ladder = Ladder([rungs((4, 0), (1, 3), (3, 2.9)), rungs((1, 50), (2, 5), (20, 0))], 0)
    labels = [[offer.label for offer in ladder.offers(height)] for height in range(ladder.top + 1)]
    assert labels == [["1", "1"], ["1", "2"], ["4", "2"], ["4", "20"]]
    assert (ladder.costs, ladder.harms) == ([2, 3, 6, 24], [53, 8, 5, 0])


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_the_search_ends_near_the_lowest_height_that_passes(power):
    ladder, tried = Ladder([rungs((1, 1.05**-n), (3, 0)) for n in range(200)], 0), []

    def overshoot(height):
        tried.append(height)
        return (ladder.harms[height] / ladder.harms[70]) ** power

    height, timed_out = lowest_height(ladder, overshoot, 1, np.inf)
    assert 70 <= height <= 74 and len(tried) <= 7 and not timed_out
    assert lowest_height(ladder, overshoot, 1, 0) == (ladder.top, True)
