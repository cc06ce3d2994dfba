"""Contests between a region that ends in `old`, and an unread one that ends in `new`."""

from dataclasses import replace

import pytest

from graphopt.analysis.contest_time import both_times
from graphopt.analysis.referee import EstimatingReferee
from graphopt.analysis.time import Estimate
from graphopt.ir.contest import Contest
from graphopt.targets.onnxruntime import ONNXRUNTIME, SPEEDS
from tests.analysis.estimates import FREE, rows, values_of
from tests.harness import loaded, untyped_sketch

IMAGE, PIXELS = "float[1,16,5,5] x", 16 * 5 * 5
BLOCKS = {
    name: getattr(SPEEDS, name)
    for name in ("blocked_ranks", "channel_block", "blocked_operators", "convolution_activations")
}


def contest_in(body, inputs=IMAGE, w=(16, 16, 1, 1)):
    return contest_of(values_of(inputs, body, w=w))


def contest_of(values):
    old, new = (
        [value.producer for name, value in values.items() if name.startswith(side)]
        for side in ("old", "new")
    )
    return Contest("rule", "old", old, new, {values["old"]: values["new"]})


@pytest.fixture
def referee_for(monkeypatch):
    def make(is_chosen=True, **speeds):
        monkeypatch.setattr(
            "graphopt.analysis.referee.speeds_of", lambda _: replace(FREE, **speeds)
        )
        return EstimatingReferee(replace(ONNXRUNTIME, is_chosen=is_chosen))

    return make


@rows(
    ("old = Erf(a) new = Tanh(a) y = Conv(old, w)", (2, 0)),
    ("old = Tanh(a) new = Erf(a) y = Conv(old, w)", (0, 2)),
    ("old = Erf(a) new = Tanh(a) y = Sin(old)", (0, 0)),  # it leaves the blocks either way
    ("old = Erf(a) new = Tanh(a) r = Relu(old) s = Relu(r) y = Conv(s, w)", (2, 0)),
    ("old = Erf(a) new = Tanh(a) y = Conv(old, w) z = Sin(a)", (1, 0)),
)
def test_the_side_that_needs_more_reorders_pays_for_them(case):
    estimate = Estimate(replace(FREE, **BLOCKS, reorder=1 / PIXELS), {})
    assert both_times(estimate, contest_in(f"a = Conv(x, w) {case[0]}")) == pytest.approx(case[1])


def test_a_fused_activation_takes_a_share_of_its_time_and_does_not_start():
    estimate = Estimate(replace(FREE, **BLOCKS, node=1000, element=1, fused_share=0.25), {})
    contest = contest_in("a = Conv(x, w) old = Gelu(a) new = Relu(a) y = Conv(old, w)")
    assert both_times(estimate, contest) == (1000 + PIXELS, PIXELS / 4)


def test_a_neighbour_that_runs_slower_counts_against_that_side():
    rates = {"element_by_operator": {"GlobalAveragePool": 3}}
    rates["blocked_element_by_operator"] = {"GlobalAveragePool": 1}
    estimate = Estimate(replace(FREE, **BLOCKS, **rates), {})
    contest = contest_in("a = Conv(x, w) old = Erf(a) new = Tanh(a) y = GlobalAveragePool(old)")
    assert both_times(estimate, contest) == (2 * PIXELS, 0)


@pytest.mark.parametrize(("old", "is_taken"), [(0.5, False), (1.04, False), (1.06, True)])
def test_an_offer_must_gain_five_percent(referee_for, old, is_taken):
    referee = referee_for(element_by_operator={"Sin": old, "Cos": 1})
    contest = contest_in("old = Sin(x) new = Cos(x) y = Neg(old)")
    assert referee.speedup(contest) == pytest.approx(old)
    assert referee.prefers_new(contest) == is_taken


@pytest.mark.parametrize("is_chosen", [False, True])
def test_only_a_chosen_target_takes_more_nodes(referee_for, is_chosen):
    referee = referee_for(is_chosen, element=1, element_by_operator={"Sin": 10})
    contest = contest_in("old = Sin(x) new_first = Abs(x) new = Abs(new_first) y = Neg(old)")
    assert referee.prefers_new(contest) == is_chosen


@pytest.mark.parametrize(("others", "is_taken"), [((), True), ((16,), False)])
def test_an_offer_must_not_lose_with_the_blocks_of_another_processor(referee_for, others, is_taken):
    """A result of the Sin costs 12. One of the Conv costs 8, or 16 in a half-empty block."""
    speeds = BLOCKS | {"other_channel_blocks": others, "element_by_operator": {"Sin": 12}}
    referee = referee_for(**speeds, multiply_add=1)
    body = "old = Sin(x) new = Conv(x, w) y = Neg(old)"
    assert referee.prefers_new(contest_in(body, "float[1,8,5,5] x", (8, 8, 1, 1))) == is_taken


def test_open_sizes_are_taken_from_the_model_that_it_looks_at(referee_for):
    """A batch counts as 1, where starting a second kernel takes longer than it saves."""
    referee = referee_for(node=100, element_by_operator={"Sin": 1})
    body = "old = Sin(x) new_first = Abs(x) new = Abs(new_first) y = Neg(old)"
    rewriter, values = loaded(untyped_sketch("float[N,4,4] x", body))
    assert referee.prefers_new(contest_of(values))
    referee.look_at(rewriter.model)
    assert not referee.prefers_new(contest_of(values))
