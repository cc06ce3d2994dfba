"""Each form of a product or a table, in onnxruntime."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import graphopt
from graphopt.analysis.time import Estimate
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.precision.forms import ProductForm, Scheme
from graphopt.precision.kinds import PRODUCTS
from graphopt.precision.layer import Calibration
from graphopt.precision.methods.smoothing import PLAIN, Preparation
from graphopt.precision.store import Store
from graphopt.runtimes import Mode, Openable, OpenVinoSession
from graphopt.sources import read_model
from graphopt.targets import speeds_of, target_for
from tests.graph_text import assert_text
from tests.harness import ops, parse, run, sketch
from tests.precision.calibrating import calibrated, deployed_ops, types_in_openvino

RNG = np.random.default_rng(0)
ALL_STEPS = Preparation(*np.float32(RNG.uniform([[-1], [0.5]], [[1], [1.5]], (2, 64))), 32)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def in_form(model, form, folder, target=None):
    rewriter = Rewriter(read_model(model), target=target_for(Options(target=target)))
    rewriter.refresh()
    calibration = Calibration(
        4, 21, rewriter.target, [Estimate(speeds_of(rewriter.target), {})], Store(folder)
    )
    PRODUCTS.apply(
        rewriter, [(layer, form) for layer in PRODUCTS.find(rewriter.model)], calibration
    )
    return model_to_proto(rewriter.model)


def assert_near(model, result, feeds, form):
    """With the runtime's optimizations on and off, and standard operators in OpenVINO too."""
    want = run(model, feeds)
    deployed = ort.InferenceSession(result.SerializeToString()).run(list(want), feeds)
    answers = [deployed, run(result, feeds).values()]
    if not any(node.domain for node in result.graph.node):
        session = OpenVinoSession(Openable(result.SerializeToString()), Mode.PLAIN)
        answers.append(session.run(feeds, names=list(want)).values())
    for got in answers:
        for a, b in zip(want.values(), got, strict=True):
            assert a.shape == b.shape
            assert np.linalg.norm(b - a) <= np.linalg.norm(a) * (0.2 if form.bits == 4 else 0.04)


@pytest.mark.parametrize("target", [None, "onnxruntime", "openvino"])
@pytest.mark.parametrize("preparation", [PLAIN, ALL_STEPS], ids=["plain", "prepared"])
@pytest.mark.parametrize("scheme", Scheme)
def test_each_form_is_close(tmp_path, scheme, preparation, target):
    if scheme is Scheme.BLOCKS_8 or (scheme is Scheme.DYNAMIC and target):
        target = "onnxruntime"  # there is no standard spelling, or none that OpenVINO fuses
    body = "a = MatMul(x, w) y = Add(b, a) z = Gemm<transB=1>(r, v, c)"
    weights = {"w": normal(64, 48), "b": normal(48), "v": normal(20, 64)}
    model = sketch("float[N,S,64] x, float[M,64] r, float[M,20] c", body, "y, z", 21, **weights)
    form = ProductForm(scheme, preparation, (-7, 7))
    result = in_form(model, form, tmp_path, target)
    assert target or not any(node.domain for node in result.graph.node)
    for rows in (5, 1):
        feeds = {"x": normal(2, rows, 64), "r": normal(rows, 64), "c": normal(rows, 20)}
        assert_near(model, result, feeds, form)


@pytest.mark.parametrize("preparation", [PLAIN, ALL_STEPS], ids=["plain", "prepared"])
@pytest.mark.parametrize(
    "scheme", [Scheme.BY_TOKEN, Scheme.BLOCKS_4, Scheme.BLOCKS_8, Scheme.STORED]
)
def test_a_tied_table_is_stored_once(tmp_path, scheme, preparation):
    body = "z = Gather(table, ids) h = Tanh(z) t = Transpose(table) y = MatMul(h, t)"
    model, form = (
        sketch("int64[N,S] ids", body, "y, z", 21, table=normal(90, 64)),
        ProductForm(scheme, preparation),
    )
    result = in_form(model, form, tmp_path, "onnxruntime")
    assert (
        sum(
            tensor.data_type in (2, 3) and len(tensor.dims) > 1
            for tensor in result.graph.initializer
        )
        == 1
    )
    assert_near(model, result, {"ids": np.array([[0, 89, -1], [5, 5, 7]])}, form)


def test_the_dynamic_form_in_standard_operators(tmp_path):
    model = sketch("float[N,64] x", "y = MatMul(x, w)", w=normal(64, 48))
    result = in_form(model, ProductForm(Scheme.DYNAMIC), tmp_path)
    onnx.checker.check_model(result, full_check=True)
    assert_text(
        result,
        """t1, t2, t3 = DynamicQuantizeLinear(x)
        y = Mul(Cast<to=1>(MatMulInteger(t1, int8[64,48], t3)), Mul(t2, float[48]))""",
    )


def test_the_largest_inputs_and_weights_do_not_saturate(tmp_path):
    model = sketch("float[N,64] x", "y = MatMul(x, w)", w=np.ones((64, 48), np.float32))
    form = ProductForm(Scheme.DYNAMIC)
    for rows in (1, 9):
        assert_near(
            model, in_form(model, form, tmp_path), {"x": np.ones((rows, 64), np.float32)}, form
        )


@pytest.mark.parametrize("target", [None, "onnxruntime"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_token_of_zeros_stays_zero(tmp_path, target, rows):
    model = sketch("float[N,64] x", "y = MatMul(x, w)", w=normal(64, 48))
    result, x = in_form(model, ProductForm(Scheme.BY_TOKEN), tmp_path, target), normal(rows, 64)
    x[0] = 0
    assert not run(result, {"x": x})["y"][0].any()


@pytest.mark.parametrize(
    ("shape", "is_bias"), [((1, 1, 48), True), ((1, 1, 1, 48), False), ((48, 1, 1), False)]
)
def test_a_bias_may_have_leading_axes(tmp_path, shape, is_bias):
    weights = {"w": normal(64, 48), "b": normal(*shape)}
    model = sketch("float[1,S,64] x", "a = MatMul(x, w) y = Add(a, b)", **weights)
    form = ProductForm(Scheme.STATIC, limits=(-5, 5))
    result = in_form(model, form, tmp_path, "onnxruntime")
    assert any(node.op_type == "Add" for node in result.graph.node) != is_bias
    assert_near(model, result, {"x": normal(1, 3, 64)}, form)


def test_branches_share_one_weight(tmp_path):
    model = parse(
        """g (bool c, float[N,64] x) => (float[N,48] y) { y = If(c) <
        then_branch = t () => (float[N,48] a) { s = Sin(x) a = MatMul(s, w) },
        else_branch = e () => (float[N,48] b) { k = Cos(x) b = MatMul(k, w) }> }""",
        w=normal(64, 48),
    )
    form = ProductForm(Scheme.BY_TOKEN, Preparation(block=32))
    result = in_form(model, form, tmp_path)
    assert [list(each.dims) for each in result.graph.initializer] == [[64, 48]]
    for side in (True, False):
        assert_near(model, result, {"c": np.array(side), "x": normal(3, 64)}, form)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (
            "float[N,64] x",
            "a = MatMul(x, w) m = ReduceMax(w) y = Add(a, m)",
        ),  # the floats must stay
        ("float[64,N] x", "y = MatMul(w, x)"),
        ("float[N,64] x", "y = Gemm<alpha=2.0>(x, w)"),
        ("float[64,N] x", "y = Gemm<transA=1>(x, w)"),
        ("int64[N] x", "y = Gather<axis=1>(w, x)"),
        ("float[N,64] x", "a = MatMul(x, w) y = Gemm<transB=1>(a, w)"),
    ],
)
def test_what_is_no_layer(inputs, body):
    rewriter = Rewriter(read_model(sketch(inputs, body, w=normal(64, 64))))
    rewriter.refresh()
    assert PRODUCTS.find(rewriter.model) == []


@pytest.mark.parametrize("scheme", [Scheme.DYNAMIC, Scheme.BLOCKS_4, Scheme.STORED])
@pytest.mark.parametrize("given", ["x", "r"], ids=["in one layer", "in another layer"])
def test_an_addend_may_be_the_result_of_another_product(tmp_path, scheme, given):
    body = f"a = Gemm(x, w) r = Relu(a) y = Gemm({given}, v, a)"
    model, form = (
        sketch("float[N,64] x", body, "y", 21, w=normal(64, 64), v=normal(64, 64)),
        ProductForm(scheme),
    )
    result = in_form(model, form, tmp_path)
    onnx.checker.check_model(result, full_check=True)
    assert_near(model, result, {"x": normal(5, 64)}, form)


@pytest.mark.parametrize(
    ("shape", "is_offered"),
    [("1,1,64", True), ("64", True), ("N,64", False), ("1,S,64", False), ("2,64", False)],
)
def test_a_range_for_each_run_needs_one_proved_row(tmp_path, shape, is_offered):
    model = sketch(f"float[{shape}] x", "y = MatMul(x, w)", w=normal(64, 48))
    sizes = [int(size) if size.isdigit() else 1 for size in shape.split(",")]
    _, (layer,), calibration = calibrated(model, tmp_path, [{"x": normal(*sizes)}])
    labels = {offer.label for offer in layer.study(calibration).offers}
    assert ("dynamic int8" in labels) == is_offered


@pytest.mark.parametrize("scheme", [Scheme.STATIC, Scheme.BY_TOKEN])
def test_openvino_multiplies_in_integers(tmp_path, scheme):
    body, weights = "y = MatMul(x, w) z = MatMul(x, v)", {"w": normal(64, 48), "v": normal(64, 32)}
    model = sketch("float[N,S,64] x", body, "y, z", **weights)
    result = in_form(model, ProductForm(scheme, limits=(-4, 5)), tmp_path, "openvino")
    assert types_in_openvino(result, "FullyConnected") == ["u8", "u8"]


IN_BRANCH = """y = If(k) <then_branch = a () => (float[] p) { p = MatMul(x, w) },
    else_branch = b () => (float[] q) { q = Neg(x) }>"""


@pytest.mark.parametrize("sizes", ["N,512", "N,S,512", "1,5,512"])
@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(x, w) y = Relu(m)",
        "m = MatMul(x, w) a = Add(m, c) y = Clip(a, 0.0, 6.0)",
        "m = MatMul(x, w) y = Add(m, x)",
        IN_BRANCH,
    ],
)
def test_onnxruntime_fuses_standard_four_bits(tmp_path, sizes, body):
    model = sketch(f"float[{sizes}] x, bool k", body, w=normal(512, 512), c=normal(512))
    result = graphopt.optimize(model, dtype="int4", require_verified=True).model
    assert onnx.TensorProto.INT4 in {t.data_type for g in graphs(result) for t in g.initializer}
    deployed_ops(result, tmp_path)
    found = {node.op_type for g in graphs(onnx.load(tmp_path / "deployed.onnx")) for node in g.node}
    assert "MatMulNBits" in found and "DequantizeLinear" not in found


def graphs(model):
    attributes = (each for node in model.graph.node for each in node.attribute)
    return [model.graph, *(each.g for each in attributes if each.HasField("g"))]


def test_a_shared_weight_gets_no_four_bits_that_each_call_would_widen():
    body = "a = MatMul(x, w) t = Tanh(a) y = MatMul(t, w)"
    model = sketch("float[N,512] x", body, w=normal(512, 512))
    assert "DequantizeLinear" not in ops(graphopt.optimize(model, dtype="int4", verify=False).model)


@pytest.mark.parametrize(
    ("body", "is_rotated"),
    [
        ("h = Tanh(x) y = MatMul(h, w)", True),
        ("e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)", False),
    ],
)
def test_unmeasured_four_bits_can_bear_one_range_for_a_row(tmp_path, body, is_rotated):
    model = sketch("float[N,64] x, int64[N] i", body, w=normal(64, 64))
    rewriter, (layer,), calibration = calibrated(model, tmp_path, [], bits=4)
    (form,) = (o.form for o in layer.study(calibration).offers[1:] if o.form.bits == 4)
    PRODUCTS.apply(rewriter, [(layer, form)], calibration)
    (node,) = (each for each in rewriter.model.walk() if each.op_type == "MatMulNBits")
    assert bool(form.preparation.block) == is_rotated == (node.attrs["accuracy_level"] == 4)
