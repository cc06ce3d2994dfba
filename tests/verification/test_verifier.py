"""The worker process, and the command on top of it."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

from graphopt.errors import GraphoptError
from graphopt.job.verifying import subject_of, verifier_for, verify
from graphopt.options import Options
from tests.harness import parse

HEAD = "g (float[4] x) => (float[4] y)"
RELU = f"{HEAD} {{ y = Relu(x) }}"
ENDLESS = f"""{HEAD} <bool yes = {{1}}> {{
  y = Loop("", yes, x) <body = b (int64 i, bool go, float[4] a) => (bool again, float[4] b) {{
    again = Identity(go)
    b = Neg(a)
  }}>
}}"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")


def saved(path, model):
    onnx.save(parse(model) if isinstance(model, str) else model, path)
    return path


def test_one_verifier_checks_many_candidates():
    with verifier_for(parse(RELU), Options()) as verifier:
        texts = (RELU.replace("Relu", "Abs"), RELU)
        statuses = [verifier.check(subject_of(parse(text))).status for text in texts]
    assert statuses == ["failed", "verified"]


def test_an_endless_result_is_stopped():
    result = verify(parse(RELU), parse(ENDLESS), timeout=1)
    assert result.status == "unverified"
    assert "time" in result.reason


def test_an_endless_original_is_unverified(examine):
    result = examine(ENDLESS, verify_timeout=0.2)
    assert result.status == "unverified"
    assert "ran out of time" in result.reason


@linux_only
def test_a_vast_allocation_is_refused():
    vast = parse(f"""{HEAD} <int64[2] size = {{30000, 30000}}>
    {{ zeros = ConstantOfShape(size) total = ReduceSum<keepdims = 0>(zeros) y = Add(x, total) }}""")
    result = verify(vast, vast)
    assert result.status == "unverified"
    assert "memory" in result.reason


@linux_only
def test_large_activations_of_a_model_without_weights_get_room():
    steps = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(15))
    wide = parse(
        f"""g (float[N,1] x) => (float[N,1] y) <int64[2] size = {{1, 2000000}}>
    {{ v0 = Expand(x, size) {steps} y = ReduceMax<axes = [1]>(v15) }}""",
        opset=13,
    )
    assert (
        verify(wide, wide, internal=True, inputs=[{"x": np.ones((2, 1), np.float32)}]).status
        == "verified"
    )


@linux_only
def test_a_worker_that_is_killed_gives_no_verdict():
    with verifier_for(parse(RELU), Options()) as verifier:
        verifier._worker.start().popen.kill()
        assert verifier.check(subject_of(parse(RELU))).status == "unverified"


@linux_only
def test_the_worker_does_not_outlive_a_killed_parent(tmp_path):
    """The worker inherits the end of a pipe, which closes when the last of its holders ends."""
    script = """
import os, subprocess, sys, time
from functools import partial
from graphopt.options import Options
from graphopt.job.verifying import verifier_for
subprocess.Popen = partial(subprocess.Popen, pass_fds=[int(sys.argv[2])])
verifier = verifier_for(sys.argv[1], Options(verify_timeout=1e6))
while not verifier._worker.start().announced:
    time.sleep(0.01)
os.kill(os.getpid(), 9)
"""
    reading, writing = os.pipe()
    command = [sys.executable, "-c", script, saved(tmp_path / "a.onnx", ENDLESS), str(writing)]
    assert subprocess.run(command, pass_fds=[writing]).returncode == -signal.SIGKILL
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert pipe.read() == b""


def test_rejected_inputs_are_an_error():
    with pytest.raises(GraphoptError, match="the original rejects"):
        verify(parse(RELU), parse(RELU), inputs=[{"x": [1.0, 2.0]}])


@pytest.mark.parametrize("name", ["模型 1", pytest.param("caf\udce9", marks=linux_only)])
def test_weights_are_read_where_they_lie(name, tmp_path, examine):
    (tmp_path / "blobs").mkdir()
    model = parse("g (float[N,32] x) => (y) { y = MatMul(x, w) }", w=(32, 32))
    (tmp_path / "blobs" / name).write_bytes(model.SerializeToString())
    os.link(tmp_path / "blobs" / name, tmp_path / "twin")
    (tmp_path / "model.onnx").symlink_to(f"blobs/{name}")
    result = examine(tmp_path / "model.onnx", model)
    assert (result.status, result.runtime) == ("verified", "onnxruntime")


def test_command_exits_1_on_a_mismatch(command, tmp_path):
    a, b = saved(tmp_path / "a.onnx", RELU), saved(tmp_path / "b.onnx", RELU.replace("Relu", "Abs"))
    assert command("verify", a, a).out.startswith("verified in onnxruntime")
    assert "the output 'y'" in command("verify", a, b, expect=1).out


def test_command_warns_when_unverified_unless_a_verdict_is_required(command, tmp_path):
    a = saved(tmp_path / "a.onnx", RELU)
    assert "warning" in command("verify", a, a, "--verify-timeout", 0).err
    command("verify", a, a, "--verify-timeout", 0, "--require-verified", expect=1)
