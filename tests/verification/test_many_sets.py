"""Each of the user's sets is compared, though only the first few are kept."""

import numpy as np
import pytest

import graphopt
from graphopt.data.given import given_sets
from graphopt.job.verifying import policy_for, subject_of
from graphopt.options import Options
from graphopt.verification.examiner import Examiner
from graphopt.verification.verifier import KEPT_SETS, make_task
from tests.harness import parse, sketch

SETS = [{"x": np.full((1, 4), size, np.float32)} for size in (1, 2, 3, 4, 5, 5000, 6)]


def test_a_fault_that_only_a_late_set_shows():
    original = sketch("float[N,4] x", "y = Abs(x)")
    clipped = sketch("float[N,4] x", "a = Abs(x) y = Min(a, 1000.0)")
    assert graphopt.verify(original, clipped, inputs=SETS[:5]).status == "verified"
    verdict = graphopt.verify(original, clipped, inputs=SETS)
    assert verdict.status == "failed" and "given set 6" in verdict.reason


def test_a_late_set_draws_the_same_noise_in_both_models():
    model = sketch("float[N,4] x", "a = Identity(x) n = RandomNormalLike(a) y = Add(x, n)")
    verdict = graphopt.optimize(model, inputs=SETS).report.verification
    assert verdict.status == "verified"
    assert {f"given set {number + 1}" for number in range(len(SETS))} <= set(verdict.inputs)


def test_a_late_set_is_held_to_what_is_expected():
    model = sketch("float[N,4] x", "y = Abs(x)")
    expected = [{"y": each["x"]} for each in (*SETS[:-1], SETS[0])]
    with pytest.raises(graphopt.GraphoptError, match=r"against --expect.*given set 7"):
        graphopt.optimize(model, inputs=SETS, expect=expected)


def examiner_of(model, sets):
    subject, options = subject_of(model), Options(inputs=sets)
    return Examiner(make_task(subject, policy_for(options), given_sets(subject.model, options)))


def test_only_the_first_sets_are_kept():
    (original,) = examiner_of(sketch("float[N,4] x", "y = Abs(x)"), SETS).originals.values()
    assert sum(case.kind.startswith("given") for case in original.cases) == KEPT_SETS


def test_fewer_values_are_watched_if_any_set_is_large():
    layers = " ".join(f"h{index + 1} = Tanh(h{index})" for index in range(40))
    model = parse(f"g (float[N,1024] h0) => (float[N,1024] h40) {{ {layers} }}")
    small, large = ({"h0": np.zeros((rows, 1024), np.float32)} for rows in (1, 4096))
    for last, is_thinned in ((small, False), (large, True)):
        (original,) = examiner_of(model, [small] * KEPT_SETS + [last]).originals.values()
        assert bool(original.unwatched) == is_thinned


def test_real_inputs_may_take_more_memory_than_made_up_ones():
    text = """g (float[N] x) => (float y) <int64[1] first = {0}, int64[1] second = {1}> {
      rows = Unsqueeze(x, first)  columns = Unsqueeze(x, second)
      pairs = Mul(rows, columns)  y = ReduceMax<keepdims = 0>(pairs)
    }"""
    gigabyte = {"x": np.ones(1 << 14, np.float32)}
    assert graphopt.verify(parse(text), parse(text), inputs=[gigabyte]).status == "verified"
