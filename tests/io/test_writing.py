"""Nothing is lost, wherever a write stops."""

import resource
import signal
import subprocess
import sys
from itertools import count

import onnx
import pytest

from graphopt.io import write_model, writing
from graphopt.sources import read_model
from tests.harness import assert_equivalent, graphopt, ops, sketch

MODEL = sketch("float[N,3] x", "a = MatMul(x, w) b = Mul(a, 2.0) y = Relu(b)", w=(3, 8192))
# Runs the command, which is killed at its n-th change to a file.
KILLER = """
import os, signal, sys
from graphopt.cli import main
left = int(sys.argv.pop(1))
def count(event, arguments):
    global left
    writes = event == "open" and "w" in (arguments[1] or "")
    if writes or event in ("os.rename", "os.remove"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main()
"""


def saved(folder, apart, name="m.onnx"):
    folder.mkdir(exist_ok=True)
    copy = onnx.load_from_string(MODEL.SerializeToString())
    onnx.save(copy, folder / name, save_as_external_data=apart, location=f"{name}.data")
    return folder / name


@pytest.mark.parametrize("apart", [False, True])
def test_a_kill_at_each_stage_leaves_the_old_model_or_the_new(tmp_path, apart):
    seen = set()
    for stage in count():
        path = saved(tmp_path / str(stage), apart)
        arguments = [str(stage), "optimize", path, "--in-place", "--no-verify"]
        done = subprocess.run([sys.executable, "-B", "-c", KILLER, *arguments], capture_output=True)
        assert_equivalent(MODEL, onnx.load(path))
        seen.add(len(ops(onnx.load(path))))
        if done.returncode != -signal.SIGKILL:
            break
    assert (done.returncode, seen) == (0, {3, 2})
    assert len(list(path.parent.iterdir())) == 1 + apart


@pytest.mark.parametrize("apart", [False, True])
def test_a_write_that_finds_no_room_changes_nothing(tmp_path, apart):
    path = saved(tmp_path, apart)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    told = graphopt("optimize", path, "--in-place", expect=2, preexec_fn=little_room)
    assert "m.onnx: File too large" in told.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_weights_that_another_model_reads_are_not_overwritten(command, tmp_path):
    path = saved(tmp_path, apart=True)
    (tmp_path / "backup.onnx").write_bytes(path.read_bytes())
    command("optimize", path, "--in-place", "--no-verify")
    for name in ("m.onnx", "backup.onnx"):
        assert_equivalent(MODEL, onnx.load(tmp_path / name))


def test_the_weights_file_is_no_target(command, tmp_path):
    told = command("optimize", saved(tmp_path, apart=True), "-o", "m.onnx.data", expect=2)
    assert "holds the weights" in told.err


def test_a_model_over_the_limit_of_one_file_gets_a_weights_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_FILE", 10_000)
    write_model(read_model(MODEL), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 10_000
    assert_equivalent(MODEL, onnx.load(tmp_path / "m.onnx"))


def test_a_replaced_file_keeps_its_mode(command, tmp_path):
    path = saved(tmp_path, apart=False)
    path.chmod(0o640)
    command("optimize", path, "--in-place", "--no-verify")
    assert (path.stat().st_mode & 0o777, len(ops(onnx.load(path)))) == (0o640, 2)
