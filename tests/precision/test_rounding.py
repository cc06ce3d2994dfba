"""Rounding weights, and the order in which layers are widened."""

import numpy as np
import pytest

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

    height, timed_out = lowest_height(ladder, overshoot, lambda: True)
    assert 70 <= height <= 74 and len(tried) <= 7 and not timed_out
    assert lowest_height(ladder, overshoot, lambda: False) == (ladder.top, True)
