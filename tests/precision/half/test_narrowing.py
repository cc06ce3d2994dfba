import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from graphopt import GraphoptError, optimize
from graphopt.precision.half.narrowing import narrow
from graphopt.runtimes import Openable, OrtSession
from tests.harness import loaded, make_feeds, optimized, run, sketch

X = "float[N,64] x"
WEIGHT = np.random.default_rng(0).normal(size=(64, 256)).astype("f") / 8
WEIGHTS = {"w": WEIGHT, "v": WEIGHT.reshape(256, 64) / 2, "gain": (256,)}


def computed_in_half(model, feeds=None):
    """onnx.reference rounds each value as its type says."""
    result = optimize(model, dtype="fp16", inputs=[feeds] if feeds else [], verify=False).model
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    feeds = feeds or make_feeds(model)
    want, (got,) = run(model, feeds)["y"], ReferenceEvaluator(result).run(["y"], feeds)
    np.testing.assert_allclose(got, want, atol=1e-2 * abs(want).max())
    return half_operators(result)


def half_operators(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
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
        ("b = Mul(a, 2.0) y = Sin(b)", {"MatMul"}),
        ("b = Mul(a, 2.0) y = Tanh(b)", {"MatMul", "Tanh"}),
        ("r = Relu(a) b = Add(r, -10000.0) y = Softmax(b)", {"MatMul", "Relu"}),
        ("r = Relu(a) b = Add(r, -2.0) y = Softmax(b)", {"MatMul", "Relu", "Add", "Softmax"}),
        ("y = LogSoftmax(a)", {"MatMul"}),
        ("y = LayerNormalization<epsilon=1e-12>(a, gain)", {"MatMul"}),
        ("y = LayerNormalization(a, gain)", {"MatMul", "LayerNormalization"}),
    ],
)
def test_what_could_overflow_or_vanish_stays_float32(rest, narrowed):
    assert computed_in_half(sketch(X, f"a = MatMul(x, w) {rest}", **WEIGHTS)) == narrowed


@pytest.mark.parametrize(
    ("ids", "rest"),
    [
        ("int64", "c = Cast<to=1>(i) j = Concat<axis=1>(a, c) y = Mul(j, s)"),
        ("int64", "c = Cast<to=1>(i) d = Mul(c, s) y = Concat<axis=1>(a, d)"),
        ("float", "j = Concat<axis=1>(a, i) y = Mul(j, 2.0)"),
    ],
)
def test_ids_come_out_exact(ids, rest):
    model = sketch(f"{X}, {ids}[N,1] i, float[1] s", f"a = MatMul(x, w) {rest}", w=WEIGHT)
    ids = np.array([[2049], [20001]], make_feeds(model)["i"].dtype)
    feeds = make_feeds(model) | {"i": ids, "s": np.float32([2])}
    result = optimized(model, dtype="fp16")
    assert half_operators(result) == {"MatMul"}
    assert ReferenceEvaluator(result).run(None, feeds)[0][:, -1].tolist() == [4098, 40002]


def test_an_activation_under_an_integer_mask_is_narrow_again():
    body = "a = MatMul(x, w) c = Cast<to=1>(i) b = Mul(a, c) d = MatMul(b, v) y = Relu(d)"
    assert computed_in_half(sketch(f"{X}, int64[N,1] i", body, **WEIGHTS)) == {"MatMul", "Relu"}


@pytest.mark.parametrize(
    ("size", "narrowed"),
    [(1, {"MatMul", "Relu", "LayerNormalization"}), (300, {"MatMul", "Relu"}), (9000, set())],
)
def test_the_inputs_show_what_comes_near_overflow(size, narrowed):
    model = sketch(X, "a = MatMul(x, w) b = Relu(a) y = LayerNormalization(b, gain)", **WEIGHTS)
    assert computed_in_half(model, {"x": make_feeds(model)["x"] * size}) == narrowed


@pytest.mark.parametrize(
    ("perm", "rest", "stays"),
    [
        ("1,0,2", "y = MatMul(t, w)", True),
        ("1,2,0", "u = Div(t, 3.0) y = MatMul(u, s)", True),
        ("0,2,1", "y = MatMul(t, w)", False),
        ("1,0,2", "y = Add(t, s)", False),
    ],
)
def test_a_transpose_that_would_crash_the_runtime_stays(perm, rest, stays):
    body = f"s = Gather(v, i) t = Transpose<perm=[{perm}]>(s) {rest}"
    result = optimized(sketch("int64[64,64] i", body, **WEIGHTS), dtype="fp16")
    assert ("Transpose" not in half_operators(result)) == stays
    assert OrtSession(Openable(result.SerializeToString())).outputs == ["y"]


def test_quantization_scales_stay():
    body = """q = QLinearMatMul(i, s, z, k, scales, zeros, s, z) d = DequantizeLinear(q, s, z)
        t = Tanh(d) y = MatMul(t, w)"""
    quantized = {"s": np.float32(0.01), "z": np.uint8(1), "k": np.ones((8, 64), "u1")}
    quantized |= {"scales": (64,), "zeros": np.zeros(64, "u1")}
    result = optimized(sketch("uint8[N,8] i", body, opset=21, w=WEIGHT, **quantized), dtype="fp16")
    assert [t.dims for t in result.graph.initializer if t.data_type == TensorProto.FLOAT16] == [
        [64, 256]
    ]


def test_a_node_can_be_kept_with_its_weight():
    rewriter, values = loaded(sketch(X, "a = MatMul(x, w) y = MatMul(a, v)", **WEIGHTS))
    narrow(rewriter, kept=[values["a"].producer])
    products = [node for node in rewriter.model.graph.nodes if node.op == "MatMul"]
    types = [node.inputs[1].tensor.dtype for node in products]
    assert types == [TensorProto.FLOAT, TensorProto.FLOAT16]


@pytest.mark.parametrize(
    "fault",
    [
        "b = Abs(a) c = Add(b, 200.0) d = Sub(a, 400.0) e = Mul(c, d) f = Softsign(e)",
        "b = Add(a, 1000.0) c = Abs(b) d = Relu(c) f = Sub(d, 1000.0)",
    ],
)
def test_a_fault_that_only_verification_sees_is_widened(fault):
    model = sketch(X, f"a = MatMul(x, w) {fault} g = MatMul(f, v) y = Relu(g)", **WEIGHTS)
    result, feeds = optimize(model, dtype="fp16"), make_feeds(model)
    assert result.report.verification.status == "verified"
    assert result.report.verification.largest_error < 2e-2
    assert "float32" in result.report.notes[-1]
    assert "MatMul" in half_operators(result.model)
    want, (got,) = run(model, feeds)["y"], ReferenceEvaluator(result.model).run(None, feeds)
    np.testing.assert_allclose(got, want, atol=2e-2 * abs(want).max())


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
    with pytest.raises(GraphoptError, match="fp16"):
        optimize(sketch(X, "y = Neg(x)"), dtype="fp12", verify=False)
