"""A probe sees a value each time that it is computed, wherever that is."""

import numpy as np
import pytest

from graphopt.io.packing import pack
from graphopt.measure.probes import Place, Probe, ProbedSession, Reduction
from graphopt.runtimes import Mode
from tests.harness import loaded, parse

X = np.float32([[1, -2], [3, 4]])
BRANCHES = """g (float[N,2] x, bool c) => (float[N,2] y) {
  y = If(c) <then_branch = t () => (float[N,2] p) { a = Neg(x) p = Relu(a) },
             else_branch = e () => (float[N,2] q) { a = Abs(x) q = Relu(a) }>
}"""
LOOP = """g (float[N,2] x, int64 n) => (float[M,2] y, float[K] sums) <int64 one = {1}> {
  y, sums = Loop(n, , x) <body = b (int64 i, bool go, float[R,2] rows)
      => (bool on, float[S,2] more, float sum) {
    on = Identity(go)  is_second = Equal(i, one)
    new = If(is_second) <then_branch = t () => (float[N,2] p) { p = Neg(x) },
                         else_branch = e () => (float[N,2] q) { q = Identity(x) }>
    more = Concat<axis = 0>(rows, new)  sum = ReduceSum<keepdims = 0>(more)
  }>
}"""


def observed(text, name, feeds, opset=18, **how):
    model = loaded(parse(text, opset))[0].model
    values = [value for graph in model.graphs() for value in graph.values() if value.name == name]
    probes = [Probe(Place.of(value), **how) for value in values]
    session = ProbedSession(pack(model), probes, Mode.PLAIN)
    seen = session.observe(feeds)
    return [np.array(seen[each], object).tolist() for each in probes if each in seen], session


@pytest.mark.parametrize(("taken", "visits"), [(True, [[-X], []]), (False, [[], [abs(X)]])])
def test_values_of_one_name_in_two_branches_stay_apart(taken, visits):
    seen, _ = observed(BRANCHES, "a", {"x": X, "c": np.array(taken)})
    assert seen == [[array.tolist() for array in each] for each in visits]


@pytest.mark.parametrize("passes", [0, 3])
def test_each_pass_of_a_loop_is_seen_in_its_own_shape(passes):
    feeds = {"x": X, "n": np.array(passes)}
    (shapes,), session = observed(LOOP, "more", feeds, digest=lambda array, *_: array.shape)
    assert shapes == [[4, 2], [6, 2], [8, 2]][:passes]
    assert session.run(feeds, ["sums"])["sums"].tolist() == [12, 6, 12][:passes]


def test_a_branch_within_a_loop():
    (ranges,), _ = observed(LOOP, "p", {"x": X, "n": np.array(3)}, reduction=Reduction.RANGE)
    assert ranges == [[-4, 2]]


def test_an_old_opset_keeps_its_branches_out_of_reach():
    model = loaded(parse(BRANCHES, 10))[0].model
    inner = next(value for graph in model.graphs() for value in graph.values() if value.name == "a")
    assert not ProbedSession(pack(model), [Probe(Place.of(inner))]).probes.reached
