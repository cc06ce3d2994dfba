import numpy as np
import onnx
import pytest
from onnx import TensorProto

from graphopt import optimize
from tests.harness import all_nodes, ops, optimized, parse, sketch

WEIGHT = np.random.default_rng(0).normal(size=(64, 64)) / 8
LAYERS = """g ({0}[N,64] x) => ({0}[N,64] y) {{
    a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) d = Add(c, x) y = Softmax(d) }}"""


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_only_the_interface_stays_narrow(name):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name.upper()))
    model = parse(LAYERS.format(name), w=WEIGHT.astype(dtype))
    result = optimize(model, dtype="fp32")
    graph = result.model.graph
    assert result.report.verification.status == "verified", result.report.verification.reason
    assert "onnxruntime" in result.report.verification.runtime
    assert (graph.input, graph.output) == (model.graph.input, model.graph.output)
    assert ops(result.model) == ["Cast", "MatMul", "Tanh", "Gemm", "Softmax", "Cast"]
    assert [weight.data_type for weight in graph.initializer] == [TensorProto.FLOAT]
    assert optimized(result.model, dtype="fp32") == result.model


def test_it_undoes_fp16_and_its_mark():
    model = sketch("float[N,64] x", "a = MatMul(x, w) y = Relu(a)", w=WEIGHT.astype("f"))
    result = optimized(optimized(model, dtype="fp16"), dtype="fp32")
    assert ops(result) == ["MatMul", "Relu"]
    assert not result.metadata_props


def test_branches_fills_and_casts_of_integers_are_widened():
    text = """g (float[N,64] x, int64[N,1] i, bool c) => (float[N,64] y) {
        h = Cast<to=10>(x) n = Cast<to=10>(i) s = Shape(x)
        f = ConstantOfShape<value=float16[1] {15360}>(s) p = Pow(f, n) a = Add(h, p)
        r = If(c) <then_branch = t () => (float16[N,64] u) { u = MatMul(a, w) },
                   else_branch = e () => (float16[N,64] v) { v = Sub(a, n) }>
        y = Cast<to=1>(r) }"""
    result = optimize(parse(text, w=WEIGHT.astype("f2")), dtype="fp32")
    onnx.checker.check_model(result.model, full_check=True)
    assert result.report.verification.status == "verified"
    casts = [node for node in all_nodes(result.model.graph) if node.op_type == "Cast"]
    narrowed = [node.output[0] for node in casts if node.attribute[0].i == TensorProto.FLOAT16]
    assert sorted(narrowed) == ["u", "v"]


def test_a_float32_model_is_verified_as_strictly_as_ever():
    model = sketch("float[N,64] x", "a = Tanh(x) y = Relu(a)")
    assert optimize(model, dtype="fp32").report.verification.interior_values == 1
