"""A decoder's folder becomes one that onnxruntime-genai loads, and that predicts the same."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphopt.passes.genai.positions import Positions
from tests.decoders import END, LAYERS, decoder_folder, logits_of
from tests.harness import sketch

TARGET = "--target", "onnxruntime-genai"
TOKENS = np.random.default_rng(0).integers(3, 2000, 30).tolist()


def generator_for(folder, rows=1):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as library

    model = library.Model(str(folder))
    settings = library.GeneratorParams(model)
    settings.set_search_options(batch_size=rows)
    return library.Generator(model, settings)


def assert_predicts_the_same():
    generator, got = generator_for("out"), []
    for tokens in (TOKENS[:20], *([token] for token in TOKENS[20:])):
        generator.append_tokens(tokens)
        got += list(generator.get_output("logits")[0])
    np.testing.assert_allclose(got, logits_of("in", TOKENS)[19:], atol=1e-3)


def attentions():
    nodes = onnx.load("out/model.onnx").graph.node
    grouped = (node for node in nodes if node.op_type == "GroupQueryAttention")
    return [{each.name: each.i for each in node.attribute} for node in grouped]


def shares_buffer():
    config = json.loads(Path("out/genai_config.json").read_text())
    return config["search"]["past_present_share_buffer"]


@pytest.mark.parametrize(
    ("kind", "rotates"),
    [
        ({}, True),
        ({"extras": ("biases", "norms"), "positions": "scaled", "groups": 1}, True),
        ({"window": 7}, True),
        ({"window": 100}, True),  # longer than any prompt that verification tries
        ({"positions": "stretched"}, False),
        ({"positions": "learned", "groups": 4}, False),
    ],
)
def test_attention_shares_one_buffer(command, kind, rotates):
    told = command("optimize", decoder_folder("in", **kind), "-o", "out", *TARGET)
    assert "verified in onnxruntime-genai" in told.out and "rolled back" not in told.err
    found = [(each["do_rotary"], each.get("local_window_size")) for each in attentions()]
    assert found == [(rotates, kind.get("window"))] * LAYERS and shares_buffer()
    assert "for a prompt of 64 tokens" in told.out and "for each further token" in told.out
    assert_predicts_the_same()


def test_a_biased_mask_gets_the_slower_form_and_a_note(command):
    told = command("optimize", decoder_folder("in", slope=0.1), "-o", "out", *TARGET)
    assert "the cache is copied" in told.out and "adds a bias" in told.out
    assert not attentions() and not shares_buffer()
    assert_predicts_the_same()


def test_verification_rolls_a_wrong_attention_back(command, monkeypatch):
    monkeypatch.setattr(Positions, "window", lambda *_: None)
    told = command("optimize", decoder_folder("in", window=7), "-o", "out", *TARGET)
    assert "rolled back the rule group_attention" in told.err and not shares_buffer()
    assert_predicts_the_same()


def test_each_prompt_of_a_batch_gets_the_logits_of_its_own_last_token(command):
    command("optimize", decoder_folder("in"), "-o", "out", *TARGET, "--no-verify")
    generator = generator_for("out", rows=2)
    generator.append_tokens(np.array([TOKENS[:9], TOKENS[:5] + [END] * 4]))
    want = logits_of("in", TOKENS)[[8, 4]]
    np.testing.assert_allclose(generator.get_logits()[:, -1], want, atol=1e-3)


def test_a_result_can_be_optimized_again(command):
    command("optimize", decoder_folder("in"), "-o", "once", *TARGET, "--no-verify")
    told = command("optimize", "once", "-o", "out", *TARGET)
    assert "verified in onnxruntime-genai" in told.out and shares_buffer()
    assert_predicts_the_same()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [("float[N,4] x", "no input named 'input_ids'"), ("float[N,T] input_ids", "named 'logits'")],
)
def test_another_model_is_refused(command, inputs, cause):
    Path("in").mkdir()
    onnx.save(sketch(inputs, f"y = Relu({inputs.split()[1]})"), "in/model.onnx")
    for source in ("in", "in/model.onnx"):
        told = command("optimize", source, "-o", "out/", *TARGET, expect=2)
        assert "needs a decoder" in told.err and cause in " ".join(told.err.split())
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["in/model.onnx"], "give the model's folder"),
        (["in", "--dtype", "fp16"], "float32"),
        (["in", "--rename", "logits=y"], "decides the inputs and outputs"),
    ],
)
def test_what_the_library_could_not_load_is_refused(command, arguments, cause):
    decoder_folder("in")
    told = command("optimize", *arguments, "-o", "out", *TARGET, expect=2)
    assert cause in " ".join(told.err.split())
