"""Damaged ONNX files, small ones and those whose weights the wire scan skips."""

import random

import pytest

from tests.harness import sketch
from tests.mutants import assert_each_ends_well, mutated

MUTANTS = 250
BODY = """s = Shape(x) n = Gather(s, [0]) t = Concat<axis=0>(n, [-1]) a = Reshape(x, t)
    b = MatMul(a, w) d = Mul(b, 2.0) y = If(c) <
        then_branch = t () => (float[N,?] p) { p = Softmax<axis=1>(d) },
        else_branch = e () => (float[N,?] q) { q = Transpose<perm=[1,0]>(d) }>"""


@pytest.mark.parametrize("width", [2, 2048], ids=["parsed", "scanned"])
def test_mutated_models(tmp_path, width):
    model = sketch("float[N,2,2] x, bool c", BODY, w=(4, width))
    data, weight = model.SerializeToString(), model.graph.initializer[0].raw_data
    start, rng = data.index(weight), random.Random(width)
    places = [*range(start), *range(start + len(weight), len(data))]
    for index in range(MUTANTS):
        (tmp_path / f"{index}.onnx").write_bytes(mutated(data, places, rng))
    assert_each_ends_well(tmp_path)
