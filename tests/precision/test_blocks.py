"""Blocks that are fitted to calibration: their rounding, and what a runtime makes of them."""

import numpy as np
import onnx
import pytest

from graphopt.job import answers
from graphopt.precision.forms import Scheme
from graphopt.precision.layers import product_errors, products
from graphopt.precision.methods import blocks
from graphopt.precision.methods.blocks import Blocks, Feedback, best_ranges, round_blocks
from graphopt.precision.methods.samples import without_giants
from tests.decoders import decoder_folder, logits_of
from tests.job.test_genai import TARGET, TOKENS, generator_for

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((128, 200), np.float32)
MIXING, SIZES = RNG.standard_normal((16, 128)), np.exp(RNG.standard_normal(128))
SEEN, NEW = (
    np.float32((RNG.standard_normal((900, 16)) @ MIXING + RNG.standard_normal((900, 128))) * SIZES)
    for _ in range(2)
)


def error(weights=WEIGHTS, has_zeros=False, feedback=None):
    feedback = feedback or Feedback.of(SEEN)
    ranges, _ = best_ranges(weights, 4, Blocks(32, has_zeros), feedback.powers)
    missed = ranges.widened(round_blocks(weights, 4, ranges, feedback)) - weights
    return np.square(NEW @ missed).mean()


def test_each_method_lessens_the_error_on_new_inputs(monkeypatch):
    best = error()
    assert error(has_zeros=True) < 0.95 * best
    factor = np.linalg.cholesky(blocks.damped_moments(SEEN))
    in_turn = Feedback(np.arange(128), factor / factor.diagonal(), Feedback.of(SEEN).powers)
    assert best < 0.7 * error(feedback=in_turn)
    monkeypatch.setattr(blocks, "_SHRINKS", (1,))
    assert best < 0.95 * error()


@pytest.mark.parametrize("has_zeros", [False, True])
def test_blocks_of_zeros_or_of_one_sign_stay_close(has_zeros):
    weights = np.abs(WEIGHTS) * np.sign(WEIGHTS[0])
    weights[:32], weights[:, 0] = 0, 0
    assert error(weights, has_zeros) < 0.01 * np.square(NEW @ weights).mean()


@pytest.mark.parametrize(
    ("scheme", "kind", "most"),
    [
        (Scheme.BLOCKS_4, Blocks(32), 0.5),
        (Scheme.BLOCKS_4, Blocks(32, True), 0.5),
        (Scheme.BLOCKS_4, Blocks(64, True), 0.5),  # an odd number of zero points in each row
        (Scheme.BLOCKS_8, Blocks(64), 0.05),
    ],
)
def test_the_library_reads_each_form(command, monkeypatch, scheme, kind, most):
    monkeypatch.setattr(product_errors, "_FITTED", [(scheme, kind)])
    monkeypatch.setattr(products, "narrow_time", lambda *_: 0)
    monkeypatch.setattr(products, "errors", lambda *_: [])
    monkeypatch.setattr(answers, "_OWN_PROMPTS", 8)
    monkeypatch.setattr(answers, "_FEWEST_PROMPTS", 8)
    flags = "--dtype", "int4", "--keep", "kl:9", "--no-verify"
    command(
        "optimize",
        decoder_folder("in", extras=["biases"] * kind.has_zeros),
        "-o",
        "out",
        *TARGET,
        *flags,
    )
    generator = generator_for("out")
    generator.append_tokens(TOKENS)
    want = logits_of("in", TOKENS)[-1]
    assert (generator.get_output("logits") - want).std() < most * want.std()
    graph = onnx.load("out/model.onnx").graph
    attentions = [node for node in graph.node if node.op_type == "GroupQueryAttention"]
    assert [node.input[1:3] for node in attentions] == [["", ""]] * 2  # one product gives all
    # The table is stored once, and its scales as bytes.
    tables = [each for each in graph.initializer if each.dims[:1] == [2048]]
    stored = sum(len(each.raw_data) for each in tables)
    assert stored <= 2048 * kind.bytes(64, 4 if scheme is Scheme.BLOCKS_4 else 8)


def test_only_giant_rows_are_shrunk():
    rows = np.float32([[3, 4], [0, 5], [5, 0], [0, 9], [3000, 4000]])
    np.testing.assert_allclose(without_giants(rows), [*rows[:4], [30, 40]])
