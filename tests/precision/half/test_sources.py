"""Quantizing a model whose weights are float16."""

import numpy as np
import onnx
import pytest

import graphopt
from tests.harness import run, sketch
from tests.precision.calibrating import normal

SETS = [{"x": normal(8, 128, seed=seed).astype("e")} for seed in range(12)]


def network():
    weights = {"w": normal(128, 256) / 11, "v": normal(256, 128) / 16, "p": normal(8, 128)}
    body = "a = MatMul(x, w) r = Relu(a) c = MatMul(r, v) t = Tanh(c) y = Mul(t, p)"
    return sketch("float16[8,128] x", body, **{name: w.astype("e") for name, w in weights.items()})


@pytest.mark.parametrize("sets", [[], SETS], ids=["unmeasured", "measured"])
def test_it_shrinks_behind_the_same_interface(sets):
    model = network()
    result = graphopt.optimize(model, dtype="int8", inputs=sets, require_verified=True).model
    assert result.ByteSize() < 0.6 * model.ByteSize()
    want, got = (run(each, SETS[0])["y"] for each in (model, result))
    assert got.dtype == np.float16 and np.abs(got - want).max() < 0.1
    types = {tuple(each.dims): each.data_type for each in result.graph.initializer}
    assert types[8, 128] == onnx.TensorProto.FLOAT16


def test_it_stays_in_float16_if_nothing_can_be_narrowed():
    model = network()
    result = graphopt.optimize(model, dtype="int8", inputs=SETS, keep="r2:0.9999999999").model
    assert {each.data_type for each in result.graph.initializer} == {onnx.TensorProto.FLOAT16}


def test_with_external_data(command):
    onnx.save(network(), "m.onnx", save_as_external_data=True, location="weights")
    command("optimize", "m.onnx", "-o", "out.onnx", "--dtype", "int8", "--require-verified")
    assert onnx.load("out.onnx").ByteSize() < 0.6 * network().ByteSize()
