import os
import signal
import subprocess
import sys

import pytest

from tests.harness import graphopt, parse

COMMAND = sys.executable, "-m", "graphopt"


def long_model():
    """Its text is more than a pipe holds."""
    names = [f"t{'_' * 200}{index}" for index in range(1000)]
    body = " ".join(f"{b} = Neg({a})" for a, b in zip(["x", *names], [*names, "y"], strict=True))
    return f"g (float x) => (float y) {{ {body} }}"


def test_a_closed_pipe_is_quiet(save, tmp_path):
    model = tmp_path / save("g (float x) => (float y) { y = Neg(x) }")
    for arguments in (["show", model], ["check", model, "--no-runtime", "--format", "json"]):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert done.stderr == b""


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "no reader"])
def test_work_goes_on_without_stdout(save, tmp_path, closed):
    names = [save("g (float x) => (float y) { y = Neg(x) }", name) for name in ("a.onnx", "b.onnx")]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "optimize", *names, "--no-verify", "--report", "r.json"],
        stdout=writer,
        stderr=subprocess.PIPE,
        cwd=tmp_path,
        preexec_fn=lambda: closed and os.close(1),
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "b.opt.onnx").exists() and (tmp_path / "r.json").exists()


def test_ctrl_c_is_quiet(save, tmp_path):
    with subprocess.Popen(
        [*COMMAND, "show", tmp_path / save(long_model())],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == b""
    assert process.returncode == 130


def test_a_character_that_the_terminal_lacks(save, tmp_path):
    model = parse("g (float x) => (float y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "图"
    told = graphopt("show", tmp_path / save(model), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Neg(\\u56fe)" in told.stdout


def test_help_lists_every_command(command):
    told = command("--help").out
    assert all(name in told for name in ("optimize", "show", "diff", "check", "inspect", "ops"))
