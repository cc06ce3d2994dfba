"""No write costs a file that the run reads, or that another model needs."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.io.places import place
from tests.harness import assert_equivalent, ops, sketch

MODEL = sketch("float[N,3] x", "a = MatMul(x, w) b = Mul(a, 2.0) y = Relu(b)", w=(3, 512))


def saved(name, weights=None):
    Path(name).parent.mkdir(exist_ok=True)
    copy = onnx.load_from_string(MODEL.SerializeToString())
    onnx.save(copy, name, save_as_external_data=bool(weights), location=weights)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def folder(command, monkeypatch):
    saved("m.onnx", "m.onnx.data")
    saved("other.onnx", "other.bin")
    saved("steps/01-simplify.onnx")
    Path("link.onnx").symlink_to("m.onnx")
    Path("here").symlink_to(".")
    np.savez("feed.npz", x=np.ones((1, 3), np.float32))
    Path("pyproject.toml").write_text("[tool.graphopt]\n")
    Path("rules.py").write_text("RULES = []\n")
    monkeypatch.setitem(sys.modules, "rules", SimpleNamespace(__file__="rules.py"))
    Path("paddle").mkdir()
    Path("paddle/__model__").write_bytes(b"\n\0")
    Path("paddle/fc.w_0").write_bytes(bytes(64))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m.onnx --report m.onnx.data", "weights of m.onnx"),
        ("m.onnx --report here/m.onnx.data --dry-run", "weights of m.onnx"),
        ("m.onnx --report other.bin", "other.onnx"),
        ("m.onnx --report other.onnx", "is a model"),
        ("m.onnx --report feed.npz --inputs feed.npz", "reads as --inputs"),
        ("m.onnx --report pyproject.toml", "reads as the settings"),
        ("m.onnx --report rules.py", "code that the run uses"),
        ("m.onnx --report m.opt.onnx", "would both write"),
        ("m.onnx --report new/", "takes a file"),
        ("m.onnx --report feed.npz/report.json", "not a folder"),
        ("m.onnx -o out --report out/report.json", "and a folder"),
        ("m.onnx -o other.bin", "other.onnx"),
        ("m.onnx -o feed.npz --inputs feed.npz", "reads as --inputs"),
        ("m.onnx -o m.ORT", "won't load"),
        ("m.onnx -o ./", "--in-place"),
        ("m.onnx --out-dir=", "--in-place"),
        ("m.onnx -o steps/01-fuse.onnx --dump-passes steps", "another folder"),
        ("link.onnx --report m.onnx", "reads as a model"),
        ("steps/01-simplify.onnx --dry-run --dump-passes here/steps", "another folder"),
        ("paddle --report paddle/fc.w_0", "weights of paddle"),
        ("paddle -o paddle/__model__", "a Paddle model"),
    ],
)
def test_a_clash_is_refused_before_any_work(folder, command, line, cause):
    before = contents()
    assert cause in command("optimize", *line.split(), expect=2).err
    assert contents() == before


@pytest.mark.parametrize("output", ["m.onnx", "m.onnx.data", "other.bin", "feed.npz", "store"])
def test_a_split_spares_the_same_files(folder, command, output):
    before = contents()
    flags = "--store", "store", "--inputs", "feed.npz", "-o", output
    assert "no lookup table" not in command("tables", "split", "link.onnx", *flags, expect=2).err
    assert contents() == before


def test_python_dumps_nothing_over_its_source(folder):
    with pytest.raises(graphopt.GraphoptError, match="another folder"):
        graphopt.optimize("steps/01-simplify.onnx", dump_passes="steps")


@pytest.mark.parametrize("backup", ["m.onnx.bak", "old", "copy.textproto"])
def test_a_backup_of_any_name_keeps_its_weights(command, backup):
    saved("m.onnx", "m.onnx.data")
    onnx.save(onnx.load("m.onnx", load_external_data=False), backup)
    command("optimize", "m.onnx", "--in-place", "--no-verify")
    for name in ("m.onnx", backup):
        assert_equivalent(MODEL, onnx.load(name))


def test_a_model_in_the_folder_above_keeps_its_weights(command):
    Path("out").mkdir()
    saved("m.onnx", "m.onnx.data")
    saved("other.onnx", "out/m.onnx.data")
    command("optimize", "m.onnx", "--out-dir", "out", "--no-verify")
    for name in ("out/m.onnx", "other.onnx"):
        assert_equivalent(MODEL, onnx.load(name))


def test_the_weights_give_way_to_the_report(command):
    saved("m.onnx", "m.onnx.data")
    command("optimize", "m.onnx", "-o", "o.onnx", "--report", "o.onnx.data", "--no-verify")
    assert_equivalent(MODEL, onnx.load("o.onnx"))
    assert json.loads(Path("o.onnx.data").read_text())["output"] == "o.onnx"


def test_links_to_the_source(command):
    saved("m.onnx")
    Path("hard.onnx").hardlink_to("m.onnx")
    Path("soft.onnx").symlink_to("m.onnx")
    command("optimize", "m.onnx", "-o", "hard.onnx", "--no-verify")
    assert [len(ops(onnx.load(name))) for name in ("m.onnx", "hard.onnx")] == [3, 2]
    command("optimize", "m.onnx", "soft.onnx", "--in-place", "--no-verify")
    assert [len(ops(onnx.load(name))) for name in ("m.onnx", "soft.onnx")] == [2, 2]


def test_case_counts_only_where_the_file_system_says_so(tmp_path):
    (tmp_path / "a").touch()
    ignores_case = (tmp_path / "A").exists()
    assert (place(tmp_path / "new") == place(tmp_path / "NEW")) == ignores_case
    if not ignores_case:
        (tmp_path / "A").hardlink_to(tmp_path / "a")  # as such a file system shows it
    assert place(tmp_path / "a") == place(tmp_path / "A")


def test_a_slash_names_a_folder(command):
    saved("m.onnx")
    for _ in range(2):
        command("optimize", "m.onnx", "-o", "new/", "--no-verify")
        assert ops(onnx.load("new/m.onnx")) == ["MatMul", "Relu"]


@pytest.mark.parametrize("slip", [["bad.onnx"], ["m.onnx", "--skip", "nonesuch"]])
def test_a_failed_run_leaves_no_earlier_report(command, slip):
    saved("m.onnx")
    Path("bad.onnx").touch()
    command("optimize", "m.onnx", "--no-verify", "--report", "r.json")
    command("optimize", *slip, "--report", "r.json", expect=2)
    assert not Path("r.json").exists()
    Path("r.json").write_text('{"mine": 1}')
    command("optimize", *slip, "--report", "r.json", expect=2)
    assert Path("r.json").read_text() == '{"mine": 1}'
