import numpy as np
import onnx
import pytest

from graphopt.runtimes import Mode, Openable, OrtSession, ReferenceSession, Refused
from graphopt.runtimes.onnxruntime import installed_kernels
from tests.harness import parse

EACH_RUNTIME = pytest.mark.parametrize("runtime", [OrtSession, ReferenceSession])
SCALED = """g (float[N] x, float[1] k) => (float[N] y, float[N] z) <float[1] k = {2}>
    { y = Mul(x, k) z = Neg(x) }"""
X = {"x": np.float32([1, 2])}


def opened(runtime, text, mode=Mode.DEPLOYED):
    return runtime(Openable(parse(text).SerializeToString()), mode)


def listed(values):
    return {name: array.tolist() for name, array in values.items()}


@EACH_RUNTIME
@pytest.mark.parametrize("mode", Mode)
def test_a_run(runtime, mode):
    session = opened(runtime, SCALED, mode)
    assert (session.inputs, session.outputs) == (["x", "k"], ["y", "z"])
    assert listed(session.run(X)) == {"y": [2, 4], "z": [-1, -2]}
    feeds = X | {"k": np.float32([3]), "stranger": np.zeros(1)}
    assert listed(session.run(feeds, names=["y", "y"])) == {"y": [3, 6]}


@EACH_RUNTIME
def test_external_weights_are_found_from_a_path_and_from_bytes(runtime, tmp_path):
    model = parse("g (float[1] x) => (float[300] y) { y = Mul(x, w) }", w=np.ones(300, "f"))
    path = tmp_path / "模型.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    for source in (Openable(path), Openable(path.read_bytes(), str(tmp_path))):
        assert listed(runtime(source).run({"x": np.float32([3])})) == {"y": [3] * 300}
    (tmp_path / "weights").unlink()
    with pytest.raises(Refused, match="weights"):
        runtime(Openable(path))


@EACH_RUNTIME
def test_what_it_cannot_open_or_run_is_refused(runtime):
    with pytest.raises(Refused, match="NoSuchOperator"):
        opened(runtime, SCALED.replace("Neg", "NoSuchOperator"))
    session = opened(runtime, "g (float[N] x, float[M] z) => (float[N] y) { y = Add(x, z) }")
    with pytest.raises(Refused) as caught:
        session.run(X | {"z": np.float32([1, 2, 3])})
    assert not caught.value.out_of_resources


def test_a_refusal_gives_the_cause_alone(capfd):
    session = opened(OrtSession, "g (float[N] x, int64[1] s) => (y) { y = Reshape(x, s) }")
    with pytest.raises(Refused, match="cannot be reshaped") as caught:
        session.run(X | {"s": np.int64([3])})
    assert not any(noise in str(caught.value) for noise in ("ONNXRuntimeError", ".h:", "\n"))
    assert capfd.readouterr() == ("", "")


def test_a_long_cause_keeps_both_ends():
    cause = str(Refused(f"start{'.' * 5000}end"))
    assert (cause[:5], cause[-3:], len(cause)) == ("start", "end", 300)


@pytest.mark.parametrize(
    ("mode", "optimized"), [(Mode.DEPLOYED, True), (Mode.PLAIN, False), (Mode.REPRODUCIBLE, False)]
)
def test_the_mode_turns_the_runtimes_optimizations_on_or_off(mode, optimized):
    """It removes the addition, which would turn -0.0 into 0.0."""
    text = """g (float[1] x) => (float[1] y) <float zero = {0}>
        { n = Neg(x) a = Add(n, zero) y = Reciprocal(a) }"""
    result = opened(OrtSession, text, mode).run({"x": np.float32([0])})["y"]
    assert result == (-np.inf if optimized else np.inf)


def test_an_endless_run_is_stopped():
    text = """g (float[N] x) => (float[N] y) <bool yes = {1}> { y = Loop("", yes, x) <
        body = b (int64 i, bool go, float[N] a) => (bool on, float[N] c) {
            on = Identity(go) c = Neg(a) }> }"""
    with pytest.raises(Refused, match="ran out of time") as caught:
        opened(OrtSession, text).run(X, seconds=0.02)
    assert caught.value.out_of_resources


def test_a_type_that_numpy_lacks_is_unreadable_or_comes_as_float():
    text = "g (float[N] x) => (bfloat16[N] y, float[N] z) { y = Cast<to = 16>(x) z = Neg(x) }"
    assert opened(OrtSession, text).unreadable() == {"y"}
    result = opened(ReferenceSession, text).run(X)["y"]
    assert (result.dtype, result.tolist()) == (np.float32, [1, 2])


def test_the_installed_kernels():
    kernels = installed_kernels()
    assert {("", "Conv"), ("", "Constant"), ("com.microsoft", "FusedConv")} <= kernels
    assert ("", "FusedConv") not in kernels
