"""A result takes unequal sizes of one name, under onnxruntime's default options."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import graphopt
from tests.harness import assert_same_outputs, optimized, sketch

TOWERS = """a = Relu(q) b = MatMul(a, W) c = Mul(b, 2.0) u = ReduceMean<keepdims = 0>(c, [1])
    d = Mul(p, 2.0) e = LayerNormalization(d, G, G) f = MatMul(e, W)
    v = ReduceMean<keepdims = 0>(f, [1]) y = Mul(u, v)"""


def towers(inputs="float[N,S,16] q, float[N,S,16] p"):
    return sketch(inputs, TOWERS, W=(16, 16), G=(16,))


def assert_takes_unequal_lengths(model, result):
    sessions = [ort.InferenceSession(each.SerializeToString()) for each in (model, result)]
    numbers = np.random.default_rng(0)
    feeds = {"q": numbers.random((1, 5, 16), "f"), "p": numbers.random((1, 9, 16), "f")}
    assert_same_outputs(*({"y": each.run(["y"], feeds)[0]} for each in sessions))
    assert list(result.graph.input) == list(model.graph.input)


def declared(model):
    sizes = {info.name: info.type.tensor_type.shape.dim for info in model.graph.value_info}
    return {name: [d.dim_param or d.dim_value for d in dims] for name, dims in sizes.items()}


@pytest.mark.parametrize("prepare", [lambda model: model, onnx.shape_inference.infer_shapes])
def test_two_towers_take_two_lengths(prepare):
    model = prepare(towers())
    result = optimized(model)
    assert_takes_unequal_lengths(model, result)
    assert optimized(result) == result


def test_sizes_keep_a_name_where_they_meet():
    body = "a = Sin(q) i = Identity(a) b = Cos(p) c = Add(i, b) d = Tanh(c) y = Exp(d)"
    shapes = declared(optimized(sketch("float[S,4] q, float[S,4] p", body)))
    assert shapes == {"a": ["d0", 4], "b": ["d1", 4], "c": ["d2", 4]}


def test_nothing_is_declared_without_need():
    assert not declared(optimized(towers("float[1,S,16] q, float[1,T,16] p")))
    assert not declared(optimized(towers(), trust_dim_names=True))
    assert not declared(optimized(towers(), passes=()))


def test_verification_rolls_back_what_the_runtime_would_refuse(monkeypatch):
    monkeypatch.setattr("graphopt.passes.simplify.dimension_names._to_declare", lambda *_: [])
    model = towers()
    result = graphopt.optimize(model)
    assert result.report.rolled_back
    assert_takes_unequal_lengths(model, result.model)
