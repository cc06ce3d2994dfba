"""Paddle programs as users hand them to the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphopt
from tests.harness import run
from tests.paddle.recorded import find_case, runs

SAMPLE = Path(__file__).parents[2] / "sample_models" / "sentiment"


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "sentiment")


def test_the_summary_names_the_reference(command, sample):
    assert "plain conversion" in command("optimize", sample).out
    inputs = onnx.load("sentiment.opt.onnx").graph.input
    assert [value.name for value in inputs] == ["words", "words.lod0"]


def test_expected_outputs_are_compared(command, sample):
    wrong = {name: array + 0.1 for name, array in np.load(sample / "outputs.npz").items()}
    np.savez("wrong.npz", **wrong)
    start = "optimize", sample, "-o", "out.onnx", "--inputs", sample / "inputs.npz", "--expect"
    command(*start, "wrong.npz", expect=1)
    assert not Path("out.onnx").exists()
    command(*start, sample / "outputs.npz")


@pytest.mark.parametrize(
    ("major", "case"),
    [(1, "train(L.conv2d("), (1, "attention_decoder"), (1, "if_else("), (3, "nested_cond")],
)
def test_results_are_verified(major, case, folder_of):
    report = graphopt.optimize(folder_of(find_case(major, case))).report
    assert (report.verification.status, report.rolled_back) == ("verified", [])


def test_review_commands_take_a_program(command, sample):
    (table,) = json.loads(command("inspect", sample, "--json").out)["tables"]
    assert (table["name"], table["ids"]) == ("vocabulary", ["words"])
    assert "input words.lod0" in command("show", sample / "model.pdmodel").out
    command("check", sample)
    command("diff", sample, sample / "model.pdmodel")


def test_tables_split_off_the_result(command, sample):
    command("optimize", sample, "-o", "whole.onnx")
    command("tables", "split", "whole.onnx", "--store", "store", "--table", "vocabulary")
    feeds = dict(np.load(sample / "inputs.npz"))
    with graphopt.TableSession("whole.dense.onnx", "store") as session:
        (scores,) = session.run(None, feeds)
    np.testing.assert_allclose(scores, *np.load(sample / "outputs.npz").values(), rtol=1e-5)


def test_a_negative_id_fails_as_in_paddle(folder_of):
    folder = folder_of(find_case(1, "L.embedding("))
    model, (feeds, _, _) = graphopt.optimize(folder).model, next(runs(folder))
    feeds["x0"].flat[0] = -1
    with pytest.raises(Exception, match="out of data bounds"):
        run(model, feeds)


@pytest.mark.parametrize(
    ("file", "kept", "cause"),
    [
        ("model.pdiparams", 100, "truncated"),
        ("model.pdmodel", 100, "truncated"),
        ("model.pdmodel", 0, "empty"),
    ],
)
def test_short_files(command, sample, file, kept, cause):
    (sample / file).write_bytes((sample / file).read_bytes()[:kept])
    assert cause in command("optimize", sample, expect=2).err


def test_missing_parameters_are_named(command, sample):
    (sample / "model.pdiparams").unlink()
    assert "model.pdiparams" in command("optimize", sample, expect=2).err


def test_a_pickle_is_not_loaded(command):
    Path("model.pdparams").write_bytes(b"cos\nmkdir\n(S'loaded'\ntR.")
    assert "parameters alone" in command("optimize", "model.pdparams", expect=2).err
    assert not Path("loaded").exists()


def test_all_unsupported_operators_are_listed(command, sample):
    program = sample / "model.pdmodel"
    renamed = program.read_bytes().replace(b"\x07softmax", b"\x07softmin")
    program.write_bytes(renamed.replace(b"\x0dsequence_pool", b"\x0dsequence_pond"))
    assert "sequence_pond, softmin" in command("optimize", sample, expect=2).err


def test_an_unknown_attribute_value_is_an_error(command, sample):
    program = sample / "model.pdmodel"
    program.write_bytes(program.read_bytes().replace(b"AVERAGE", b"MEDIANS"))
    assert "pooltype='MEDIANS'" in command("optimize", sample, expect=2).err
