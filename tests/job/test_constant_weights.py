"""Weights that an export lists as inputs."""

import numpy as np
import onnx
import pytest

import graphopt
from tests.harness import ops, run, sketch

WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32)
FEEDS = {"x": np.ones((2, 64), np.float32)}


def listed(body="t = Transpose(w) y = MatMul(x, t)", weight=WEIGHT, outputs="y"):
    model = sketch("float[N,64] x", body, outputs, w=weight)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, weight.shape))
    return model


def is_advised(result):
    return any("--constant-weights" in note for note in result.report.notes)


def test_the_flag_is_named_and_lets_them_fold():
    model = listed()
    kept = graphopt.optimize(model)
    assert is_advised(kept) and [each.name for each in kept.model.graph.input] == ["x", "w"]
    result = graphopt.optimize(model, constant_weights=True, require_verified=True)
    assert not is_advised(result) and [each.name for each in result.model.graph.input] == ["x"]
    assert ops(result.model) == ["MatMul"]
    np.testing.assert_allclose(run(result.model, FEEDS)["y"], run(model, FEEDS)["y"], atol=1e-4)


def test_a_setting_with_a_default_gets_no_note():
    assert not is_advised(graphopt.optimize(listed("y = Mul(x, w)", WEIGHT[0]), verify=False))


def test_the_original_stays_in_reach(command):
    onnx.save(listed(), "m.onnx")
    command("optimize", "m.onnx", "--in-place", "--constant-weights")
    assert [len(onnx.load(name, "protobuf").graph.input) for name in ("m.onnx", "m.onnx.orig")] == [
        1,
        2,
    ]


def test_an_input_set_must_not_give_one():
    with pytest.raises(graphopt.GraphoptError, match="'w' is given, but --constant-weights"):
        graphopt.optimize(listed(), constant_weights=True, inputs=[FEEDS | {"w": WEIGHT}])


def test_a_step_of_training_keeps_its_weights_as_inputs():
    model = listed("y = MatMul(x, w) z = Neg(w)", outputs="y, z")
    model.graph.node[-1].output[0] = model.graph.output[-1].name = "w.next"
    assert not is_advised(graphopt.optimize(model, verify=False))
    with pytest.raises(graphopt.GraphoptError, match="trains its weights"):
        graphopt.optimize(model, constant_weights=True)
