"""A quantized result has only what its target loads."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.ir.target import Target
from tests.harness import ops, run, sketch

RNG = np.random.default_rng(0)
IDS = {"ids": np.array([[3, 1, 4, 1, 5]])}


def network(opset):
    weights = {"t": (100, 64), "w": (64, 256), "v": (256, 64)}
    weights = {name: RNG.standard_normal(shape, np.float32) for name, shape in weights.items()}
    body = "e = Gather(t, ids) a = MatMul(e, w) r = Relu(a) y = MatMul(r, v)"
    return sketch("int64[1,5] ids", body, "y", opset, **weights)


def assert_narrowed_and_near(model, result):
    want, got = (run(each, IDS)["y"] for each in (model, result))
    assert np.linalg.norm(got - want) < 0.3 * np.linalg.norm(want)
    assert result.ByteSize() < model.ByteSize() / 3


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize(
    ("target", "opset"),
    [
        ("onnxruntime:1.14", 17),
        ("onnxruntime:1.17", 17),
        ("onnxruntime:1.18", 21),
        ("opencv", 11),
        ("opencv", 21),
    ],
)
def test_the_target_loads_it(target, opset, dtype):
    model = network(opset)
    result = graphopt.optimize(model, target=target, dtype=dtype, require_verified=True)
    assert_narrowed_and_near(model, result.model)
    assert not [each for each in result.report.warnings if "quality" not in each]
    assert result.model.opset_import[0].version == max(opset, 13)
    assert onnx.TensorProto.INT4 not in {each.data_type for each in result.model.graph.initializer}


@pytest.mark.parametrize(("version", "bits"), [("1.21", set()), ("1.22", {8})])
def test_blocks_of_eight_bits_came_with_1_22(version, bits):
    model = sketch("float[1,512] x", "y = MatMul(x, w)", w=RNG.standard_normal((512, 64), "f"))
    model.graph.input[0].type.tensor_type.ClearField("shape")  # which rules out the integer forms
    result = graphopt.optimize(model, target=f"onnxruntime:{version}", dtype="int8", verify=False)
    attributes = (each for node in result.model.graph.node for each in node.attribute)
    assert {each.i for each in attributes if each.name == "bits"} == bits


@pytest.mark.parametrize(
    ("target", "opset", "lowered"), [(None, 28, 27), ("onnxruntime:1.23", 24, 22)]
)
def test_the_opset_is_lowered_to_one_with_the_kernels(target, opset, lowered):
    model = network(opset)
    result = graphopt.optimize(model, target=target, dtype="int8", require_verified=True).model
    assert result.opset_import[0].version == lowered
    assert_narrowed_and_near(model, result)


def test_an_opset_that_was_asked_for_gets_the_forms_that_it_runs():
    model = network(21)
    result = graphopt.optimize(model, opset=28, dtype="int8", require_verified=True).model
    assert result.opset_import[0].version == 28 and "QuantizeLinear" not in ops(result)
    assert_narrowed_and_near(model, result)


def test_a_node_that_slips_through_is_refused(monkeypatch):
    monkeypatch.setattr(Target, "takes", lambda *_: True)
    with pytest.raises(graphopt.GraphoptError, match=r"opencv 4.10 has no \w+ of (uint8|4-bit)"):
        graphopt.optimize(network(21), target="opencv", dtype="int4", verify=False)


def test_openvino_still_gets_its_hard_swish():
    body = "a = MatMul(x, w) g = HardSigmoid<alpha=0.16666667>(a) y = Mul(a, g)"
    model = sketch("float[N,64] x", body, "y", 11, w=RNG.standard_normal((64, 64), "f"))
    assert "HardSwish" in ops(graphopt.optimize(model, target="openvino", dtype="int8").model)


def test_openvino_gets_no_integer_products_that_were_never_timed():
    weight = RNG.standard_normal((512, 1024), "f")
    model = sketch("float[1,128,512] x", "t = Tanh(x) y = MatMul(t, w)", w=weight)
    results = (
        graphopt.optimize(model, target=t, dtype="int8", verify=False) for t in (None, "openvino")
    )
    assert ["QuantizeLinear" in ops(each.model) for each in results] == [True, False]
