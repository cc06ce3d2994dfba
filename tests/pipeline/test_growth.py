"""Work grows in step with a model, and folding holds a bounded amount at a time."""

import sys
from pathlib import Path

import numpy as np
import pytest

import graphopt
from graphopt.options import Options
from graphopt.passes.simplify import runtime_folding
from graphopt.pipeline.running import transform
from graphopt.sources import read_model
from tests.harness import assert_equivalent, ops, optimized, parse

PACKAGE = str(Path(graphopt.__file__).parent)


def repeated(template, count):
    """`[[a#i]]` is a list with commas, and `((a#j = Sin(a#i)));` one of nodes; j is i + 1."""
    for opening, closing, separator in (("[[", "]]", ", "), ("((", "));", " ")):
        while opening in template:
            before, rest = template.split(opening, 1)
            item, after = rest.split(closing, 1)
            items = (item.replace("#i", str(i)).replace("#j", str(i + 1)) for i in range(count))
            template = before + separator.join(items) + after
    return template.replace("#n", str(count))


def wide_model(template, count):
    indices = {f"k{i}": np.int64([i]) for i in range(count + 1)}
    return parse(repeated(template, count), **indices, table=(8, 4))


def lines_run(model):
    loaded, lines, earlier = read_model(model), 0, sys.gettrace()

    def on_line(*_):
        nonlocal lines
        lines += 1
        return on_line

    sys.settrace(lambda frame, *_: on_line if PACKAGE in frame.f_code.co_filename else None)
    try:
        transform(loaded, Options())
    finally:
        sys.settrace(earlier)
    return lines


WIDE = {
    "equal operands": """g (float[4] x) => (float[N] y) {
        ((a#i = Sin(x))); y = Concat<axis = 0>([[a#i]]) }""",
    "outputs behind copies": """g (float[4] a0) => ([[float[4] y#i]]) {
        ((a#j = Sin(a#i) y#i = Identity(a#j))); }""",
    "broadcast of open sizes": """g ([[int64[N] ids#i]]) => (float[N, 4] y) {
        ((a#i = Gather(table, ids#i))); y = Sum([[a#i]]) }""",
    "sum of open sizes": """g ([[float[N] x#i]]) => (float[M] y) {
        y = Concat<axis = 0>([[x#i]]) }""",
    "scaled parts of a split": """g (float[#n, 4] x) => (float[#n, 4] y) <float half = {0.5}> {
        [[s#i]] = Split<num_outputs = #n>(x) ((a#i = Mul(s#i, half)));
        y = Concat<axis = 0>([[a#i]]) }""",
    "slices of a concat": """g ([[float[1] x#i]]) => (float[1] y) {
        x = Concat<axis = 0>([[x#i]]) ((a#i = Slice(x, k#i, k#j))); y = Sum([[a#i]]) }""",
    "outputs of an if": """g (float[4] x, bool c) => (float[4] y) {
        [[a#i, b#i]] = If(c) <
          then_branch = t () => ([[float[4] u#i, float[4] v#i]]) {
            ((u#i = Elu<alpha = #j.0>(x) v#i = Celu<alpha = #j.0>(x))); },
          else_branch = e () => ([[float[4] u#i, float[4] v#i]]) {
            ((u#i = LeakyRelu<alpha = #j.0>(x) v#i = Celu<alpha = #j.0>(x))); }>
        y = Sum([[a#i, b#i]]) }""",
}


@pytest.mark.parametrize("kind", WIDE)
def test_four_times_the_width_is_four_times_the_work(kind):
    small, large = (wide_model(WIDE[kind], count) for count in (40, 160))
    assert_equivalent(small, optimized(small))
    assert lines_run(large) < 4.4 * lines_run(small)


CHAINS = """g (float[4] x) => (float[4] y) {
    ((a#i = ConstantOfShape<value = float[1] {#i}>(size)
      b#i = Sin(a#i) c#i = ReduceSum<keepdims = 0>(b#i)));
    y = Sum(x, [[c#i]]) }"""


@pytest.fixture
def batches(monkeypatch):
    """With room for five tensors of 4,000 bytes. Lists how many each session made."""
    made, evaluate = [], runtime_folding._evaluate

    def counting(model, nodes, wanted):
        made.append(sum(node.output.shape == (1000,) for node in nodes))
        return evaluate(model, nodes, wanted)

    monkeypatch.setattr(runtime_folding, "_MAX_BATCH_BYTES", 21_000)
    monkeypatch.setattr(runtime_folding, "_evaluate", counting)
    return made


def test_all_chains_are_folded_a_few_at_a_time(batches):
    model = parse(repeated(CHAINS, 120), size=np.int64([1000]))
    result = optimized(model)
    assert ops(result) == ["Sum"]
    assert batches == [4] * 60
    assert_equivalent(model, result)


def test_a_chain_that_fits_no_batch_stays(batches):
    text = """g (float[4] x) => (float[4] y) {
        a0 = ConstantOfShape(size) ((a#j = Cos(a#i))); c = ReduceSum(a#n) y = Add(x, c) }"""
    assert ops(optimized(parse(repeated(text, 5), size=np.int64([1000])))).count("Cos") == 5
    assert not batches
