"""Training steps, which onnx.reference runs."""

import json

import numpy as np
import onnx
import pytest

from tests.harness import optimized, parse

HEADER = '<ir_version: 8, opset_import: ["" : 18, "ai.onnx.preview.training" : 1]>'
W = np.arange(6, dtype=np.float32).reshape(2, 3) / 5
MOMENTUM = """new_w, new_v = ai.onnx.preview.training.Momentum
<alpha = 0.9, beta = 1.0, norm_coefficient = 0.0, mode = "standard">(rate, count, w, grad, v)"""


def trainer(update=MOMENTUM, start=0.5):
    model = parse(f"{HEADER} g (float[N,2] x) => (float[N,3] y) {{ y = MatMul(x, w) }}", w=W)
    algorithm = f"""{HEADER} a () => (float[2,3] new_w, float[2,3] new_v)
    <float rate = {{0.1}}, int64 count = {{1}}>
    {{ turned = Transpose(x) grad = MatMul(turned, y) {update} }}"""
    fill = f"value = float[1] {{{start}}}"
    initialization = f"""{HEADER} i () => (float[2,3] first) <int64[2] size = {{2, 3}}>
    {{ first = ConstantOfShape<{fill}>(size) }}"""
    info = model.training_info.add()
    info.algorithm.CopyFrom(parse(algorithm, v=W * 0).graph)
    info.initialization.CopyFrom(parse(initialization).graph)
    info.update_binding.add(key="w", value="new_w")
    info.update_binding.add(key="v", value="new_v")
    info.initialization_binding.add(key="w", value="first")
    return model


def test_steps_run_from_the_defaults_and_from_the_initialization(examine):
    result = examine(trainer())
    assert result.status == "verified"
    assert "onnx.reference" in result.runtime
    assert {"later steps", "steps after initialization"} <= set(result.inputs)


def test_a_fault_that_only_a_later_step_shows(examine):
    result = examine(trainer(), trainer(MOMENTUM.replace("0.9", "0.8")))
    assert result.status == "failed"
    assert "later steps" in result.reason


def test_another_initialization_fails(examine):
    assert examine(trainer(), trainer(start=0.25)).reason.startswith("initialization")


def test_lost_training_fails(examine):
    candidate = trainer()
    del candidate.training_info[:]
    assert examine(trainer(), candidate).status == "failed"


def test_one_step_as_a_plain_model(examine):
    step = optimized(trainer(), as_step=True)
    assert examine(trainer(), step, as_step=True).status == "verified"
    assert examine(trainer(MOMENTUM.replace("0.9", "0.8")), step, as_step=True).status == "failed"


@pytest.mark.parametrize(("perm", "status"), [([1, 0], "verified"), ([0, 1], "failed")])
def test_a_variable_in_another_layout(perm, status, examine):
    update = MOMENTUM.replace("new_w, new_v", "new_w, plain").replace("grad, v)", "grad, back)")
    candidate = trainer(f"back = Transpose(v_t) {update} new_v_t = Transpose(plain)")
    info = candidate.training_info[0]
    info.algorithm.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(W.T * 0, "v_t"))
    info.algorithm.output[1].CopyFrom(onnx.ValueInfoProto(name="new_v_t"))
    info.update_binding[1].key, info.update_binding[1].value = "v_t", "new_v_t"
    record = {"version": 1, "renamed": [{"name": "v_t", "was": "v", "perm": perm}]}
    candidate.metadata_props.add(key="graphopt.variables", value=json.dumps(record))
    assert examine(trainer(), candidate).status == status


@pytest.mark.parametrize(
    ("text", "cause"), [('{"version": 2}', "upgrade"), ('{"version": 1}', "damaged")]
)
def test_a_record_of_variables_that_cannot_be_read_is_unverified(text, cause, examine):
    candidate = trainer()
    candidate.metadata_props.add(key="graphopt.variables", value=text)
    result = examine(trainer(), candidate)
    assert result.status == "unverified"
    assert cause in result.reason


def test_a_gradient_node_is_unverified_but_inference_is_still_compared(examine):
    gradient = 'derived = ai.onnx.preview.training.Gradient<xs = ["w"], y = "y">(w)'
    original, wrong = (trainer(f"{gradient} {MOMENTUM}") for _ in range(2))
    result = examine(original)
    assert result.status == "unverified"
    assert "Gradient" in result.reason
    wrong.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(W * 2, "w"))
    assert examine(original, wrong).status == "failed"
