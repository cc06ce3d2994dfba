"""A language model is calibrated and judged on its own answers."""

import json
from pathlib import Path

import numpy as np
import pytest

from graphopt.data.decoder import KEPT_LOGITS
from graphopt.io.packing import openable
from graphopt.job import answers
from graphopt.job.answers import answering_for
from graphopt.measure.generating import Sampling
from graphopt.measure.quality.measures import divergence, log_softmax
from graphopt.options import Options
from graphopt.runtimes import OrtSession
from graphopt.sources import read_model
from tests.decoders import START, decoder_folder, logits_of

CHAT = (
    "t1 {% for each in messages %}{{ each.content }}{% endfor %}{{ ' t5' * add_generation_prompt }}"
)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(answers, "_ANSWER", 12)


def texts(folder, lines=None):
    """Each set as its prompt, and its answer without the last token."""
    path, files = folder / "model.onnx", [folder / "lines.txt"] if lines else []
    for file in files:
        file.write_text(lines)
    model = read_model(path)
    answering = answering_for(model, path, Options(dtype="int4", inputs=files), lambda _: None)
    rows = (
        (s.feeds["input_ids"][0].tolist(), s.feeds[KEPT_LOGITS])
        for s in answering.sets(model, files)
    )
    return [(row[: len(row) - kept + 1], row[len(row) - kept + 1 :]) for row, kept in rows]


def quality(command, *flags):
    told = command("optimize", "in", "-o", "out", "--report", "r.json", *flags)
    return told, json.loads(Path("r.json").read_text())[0]["quantization"]


def test_lines_go_through_the_template_and_get_likely_answers(tmp_path):
    folder = decoder_folder(tmp_path / "in", CHAT)
    found = texts(folder, "t7 t8 t9 t10\nt11")
    assert {tuple(prompt) for prompt, _ in found} == {(1, 7, 8, 9, 10, 5), (1, 11, 5)}
    for prompt, answer in found[:2]:
        chances = log_softmax(logits_of(folder, prompt + answer))[len(prompt) - 1 : -1]
        assert chances[range(len(answer)), answer].mean() > -4  # a random token has about -16


def test_rows_of_a_batch_are_answered_as_if_alone_and_stop_at_an_end(tmp_path, monkeypatch):
    monkeypatch.setattr("graphopt.measure.generating._TEMPERATURE", 1e-6)
    path = decoder_folder(tmp_path / "in", positions="learned") / "model.onnx"
    decoder = answering_for(read_model(path), path, Options(dtype="int8"), print).decoder
    sampling = Sampling(openable(path), decoder, OrtSession)

    def answered(prompts, ends=()):
        sampling.begin(prompts, 6, 0)
        while sampling.advance():
            pass
        return sampling.answers(ends)

    prompts = [[7, 8, 9, 10], [11], list(range(20, 90))]
    alone = [answered([prompt])[0] for prompt in prompts]
    assert answered(prompts) == alone and {len(each) for each in alone} == {6}
    assert answered(prompts[:1], alone[0][:1]) == [alone[0][:1]]


@pytest.mark.parametrize("template", [None, CHAT])
def test_without_inputs_it_writes_texts_that_differ_and_repeat(tmp_path, template):
    folder = decoder_folder(tmp_path / "in", template)
    found = texts(folder)
    assert len({tuple(prompt) for prompt, _ in found}) > 32 and found == texts(folder)
    assert all(prompt[0] == START and (prompt[-1] == 5) == bool(template) for prompt, _ in found)


@pytest.mark.parametrize("template", ["{{ raise_exception('no') }}", "{{ messages.pop() }}", "{%"])
def test_a_template_that_fails_or_leaves_its_sandbox_is_bad_input(command, template):
    decoder_folder("in", template)
    Path("lines.txt").write_text("t7")
    told = command("optimize", "in", "--dtype", "int8", "--inputs", "lines.txt", expect=2)
    assert "the chat template in" in told.err


def test_only_the_answers_count_under_another_target(command):
    folder, lines = decoder_folder("in", CHAT), "\n".join("t9 " * 40 + f"t{n}" for n in range(32))
    pairs = texts(folder, lines)
    flags = "--dtype", "int8", "--target", "onnxruntime", "--inputs", "in/lines.txt"
    told, found = quality(command, *flags)
    each = [
        divergence(*(logits_of(side, p + a)[len(p) - 1 :] for side in ("in", "out")))
        for p, a in pairs
    ]
    assert found["measure"] == "kl" and found["quality"] == pytest.approx(np.mean(each), rel=0.02)
    assert found["quality"] > 0 and "for a prompt of 43 tokens" in told.out


def test_a_floor_needs_no_inputs(command):
    decoder_folder("in")
    flags = "--dtype", "int4", "--target", "onnxruntime-genai", "--keep", "kl:0.2"
    told, found = quality(command, *flags)
    assert 0 < found["quality"] <= 0.2 and "not measured" not in told.err
