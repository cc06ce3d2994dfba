import numpy as np
import onnx
import pytest
from onnx import TensorProto

from graphopt import GraphoptError, optimize
from tests.harness import make_feeds, optimized, run, sketch

X = "float[N,64] x"
WEIGHT = np.random.default_rng(0).normal(size=(64, 256)).astype("f") / 8


def computed_in_half(model):
    result = optimized(model, dtype="fp16")
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    feeds = make_feeds(model)
    want, got = run(model, feeds)["y"], run(result, feeds)["y"]
    np.testing.assert_allclose(got, want, atol=1e-2 * abs(want).max())
    graph = onnx.shape_inference.infer_shapes(result).graph
    halves = {
        v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16
    }
    return {node.op_type for node in graph.node if node.output[0] in halves} - {"Cast"}


@pytest.mark.parametrize(
    ("rest", "narrowed"),
    [
        ("y = Relu(a)", {"MatMul", "Relu"}),
        ("b = Add(a, -1e9) y = Max(b, a)", {"MatMul"}),
        ("b = Mul(a, a) c = ReduceSum(b) d = Add(c, 1e-12) e = Sqrt(d) y = Div(a, e)", {"MatMul"}),
        ("b = Sigmoid(a) y = Log(b)", {"MatMul"}),
    ],
)
def test_what_could_overflow_or_vanish_stays_float32(rest, narrowed):
    assert computed_in_half(sketch(X, f"a = MatMul(x, w) {rest}", w=WEIGHT)) == narrowed


def test_a_weight_that_does_not_fit_stays():
    assert not computed_in_half(sketch(X, "y = MatMul(x, w)", w=WEIGHT * 1e6))


@pytest.mark.parametrize(("scale", "stored"), [(1, TensorProto.FLOAT16), (1e6, TensorProto.FLOAT)])
def test_a_layer_that_stays_float32_stores_a_weight_that_fits_in_half(scale, stored):
    model = sketch(X, "a = Exp(x) y = MatMul(a, w)", w=np.tile(WEIGHT, 16) * scale)
    assert not computed_in_half(model)
    (weight,) = optimized(model, dtype="fp16").graph.initializer
    assert weight.data_type == stored


def test_the_file_halves_and_the_error_is_reported():
    first = optimize(sketch(X, "y = MatMul(x, w)", w=WEIGHT), dtype="fp16")
    report = first.report
    assert report.after.bytes < 0.51 * report.before.bytes
    assert report.verification.status == "verified"
    assert 1e-6 < report.verification.largest_error < 2e-2
    assert optimize(first.model, dtype="fp16", verify=False).model == first.model


def test_another_type_is_refused():
    with pytest.raises(GraphoptError, match="only choice is fp16"):
        optimize(sketch(X, "y = Neg(x)"), dtype="int8", verify=False)
