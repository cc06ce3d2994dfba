"""A model that runs block by block gives the same values, with one block's weights at a time."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from graphopt.data.decoder import decoder_of
from graphopt.io.packing import pack
from graphopt.measure import blocks
from graphopt.measure.blocks import BlockwiseSession
from graphopt.measure.probes import Place, Probe, ProbedSession, Reduction
from graphopt.runtimes import OrtSession
from graphopt.sources import read_model
from tests.decoders import decoder_folder
from tests.harness import parse

RNG = np.random.default_rng(0)
FEEDS = {"x0": RNG.standard_normal((3, 32), np.float32), "flag": np.array(True)}
SQUARE = (32, 32)


def packed(tmp_path, body, inputs="", **more):
    start = " ".join(f"x{n + 1} = Neg(x{n})" for n in range(8)).replace("x8", "x")
    text = f"g (float[N,32] x0, bool flag{inputs}) => (float[N,32] y) {{ {start} {body} }}"
    onnx.save(parse(text, **dict.fromkeys("uvw", SQUARE), **more), tmp_path / "m.onnx")
    return pack(read_model(tmp_path / "m.onnx"))


def assert_same(model, feeds):
    want, got = (kind(model.openable).run(feeds) for kind in (OrtSession, BlockwiseSession))
    assert want.keys() == got.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-4)


def test_each_attention_and_each_perceptron_is_a_block(tmp_path):
    model = read_model(decoder_folder(tmp_path / "in") / "model.onnx")
    counts = [len(block.weights) for block in BlockwiseSession(pack(model).openable).blocks]
    assert counts == [1, 4, 3, 4, 3, 1]
    assert_same(pack(model), decoder_of(model).feeds(np.array([[5, 6, 7]])))


CHAIN = "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)"
BRANCHES = """<then_branch = yes () => (float[N,32] p) { p = MatMul(a, v) },
               else_branch = no () => (float[N,32] q) { q = Add(a, x) }>"""


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        (CHAIN, [1, 1, 1]),
        ("t = Transpose(w) a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, t)", [1, 1, 1]),
        ("a = MatMul(x, u) b = MatMul(x, v) c = Add(a, b) y = MatMul(c, w)", [1, 1, 1]),
        (f"a = MatMul(x, u) b = If(flag) {BRANCHES} y = MatMul(b, w)", [1, 2]),
        (
            "s = SequenceConstruct(x) a = MatMul(x, u) b = MatMul(a, v) "
            "c = ConcatFromSequence<axis = 0>(s) d = Add(b, c) y = MatMul(d, w)",
            [2, 1],
        ),
        (
            "a = MatMul(x, u) s = SequenceConstruct(a) b = ConcatFromSequence<axis = 0>(s) "
            "c = MatMul(b, v) y = MatMul(c, w)",
            [1, 1, 1],
        ),
    ],
)
def test_any_graph_gives_the_same_answers(tmp_path, body, counts):
    model = packed(tmp_path, body)
    assert [len(block.weights) for block in BlockwiseSession(model.openable).blocks] == counts
    for flag in (True, False):
        assert_same(model, FEEDS | {"flag": np.array(flag)})


def test_an_input_with_a_default_may_be_fed_or_not(tmp_path):
    body = "a = MatMul(x, u) b = MatMul(a, v) c = Mul(b, gain) y = MatMul(c, w)"
    model = packed(tmp_path, body, ", float gain", gain=np.float32(2))
    for feeds in (FEEDS, FEEDS | {"gain": np.array(3, np.float32)}):
        assert_same(model, feeds)


def test_a_large_model_is_probed_block_by_block(tmp_path):
    model, probe = packed(tmp_path, CHAIN), Probe(Place("a"), Reduction.RANGE)
    whole, large = (
        ProbedSession(replace(model, nbytes=blocks.LARGE_MODEL + more), [probe]) for more in (0, 1)
    )
    assert isinstance(whole.session, OrtSession) and len(large.session.blocks) == 3
    np.testing.assert_allclose(large.observe(FEEDS)[probe], whole.observe(FEEDS)[probe], 1e-5)
    assert "a" not in large.session.blocks[1].read_later  # so its range is taken at once
