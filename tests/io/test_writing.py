"""Nothing is lost, wherever a write stops."""

import errno
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count

import onnx
import pytest

from graphopt import GraphoptError
from graphopt.io import write_model, writing
from graphopt.job.bundle import Bundle, optimize_bundle
from graphopt.job.destinations import Task
from graphopt.options import Options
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
    assert len(list(path.parent.iterdir())) == 2 * (1 + apart)
    assert len(ops(onnx.load(path.with_suffix(".onnx.orig")))) == 3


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


def before_move(monkeypatch, number, action):
    """Does something just before the rename of that number."""
    real, calls = writing.move, count()

    def move(source, target):
        if next(calls) == number:
            action()
        real(source, target)

    monkeypatch.setattr(writing, "move", move)


def optimize(source, target, **keywords):
    """Only a verified result takes the place of its original's weights."""
    options = Options(verify=source == target)
    return optimize_bundle(Bundle.of(Task(source, target), options), options, **keywords)[0]


def names(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.mark.parametrize("number", range(4))
def test_a_signal_waits_for_the_end_of_the_swap(tmp_path, monkeypatch, number):
    path = saved(tmp_path, apart=True)
    before_move(monkeypatch, number, lambda: signal.raise_signal(signal.SIGTERM))
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            optimize(path, path)
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_equivalent(MODEL, onnx.load(path))


@pytest.mark.parametrize("target", ["m.onnx", "new.onnx"])
def test_weights_do_not_stay_when_their_model_cannot_follow(tmp_path, monkeypatch, target):
    def refuse():
        raise PermissionError(errno.EACCES, "in use")

    path = saved(tmp_path, apart=True)
    before_move(monkeypatch, 1, refuse)
    with pytest.raises(GraphoptError, match="in use"):
        optimize(path, tmp_path / target)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_equivalent(MODEL, onnx.load(path))


def test_two_runs_with_one_output_take_turns(tmp_path, monkeypatch):
    other = sketch("float[N,3] x", "a = MatMul(x, w) y = Tanh(a)", w=(3, 8192))
    onnx.save(
        onnx.ModelProto.FromString(other.SerializeToString()),
        tmp_path / "b.onnx",
        save_as_external_data=True,
    )
    output, second = tmp_path / "out.onnx", []

    def start_second():
        second.append(pool.submit(optimize, tmp_path / "b.onnx", output))
        wait(second, timeout=0.5)  # time to finish, if nothing held it back

    with ThreadPoolExecutor() as pool:
        before_move(monkeypatch, 1, start_second)
        optimize(saved(tmp_path, apart=True), output)
        second[0].result()
    assert_equivalent(other, onnx.load(output))


@pytest.mark.parametrize("changed", ["m.onnx", "m.onnx.data"])
def test_a_source_that_changes_during_the_run_gives_no_result(tmp_path, changed):
    def export_again(stage):
        if stage == "write":
            (tmp_path / "new").write_bytes((tmp_path / changed).read_bytes()[::-1])
            (tmp_path / "new").replace(tmp_path / changed)

    with pytest.raises(GraphoptError, match="changed during the run"):
        optimize(saved(tmp_path, apart=True), tmp_path / "out.onnx", progress=export_again)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
