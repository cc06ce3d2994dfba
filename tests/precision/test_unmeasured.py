"""Without real inputs, only what is safe for raw numbers of any size is narrowed."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from graphopt import optimize
from graphopt.analysis.raw_values import implied_size, of_unknown_size, scaling_with_inputs
from tests.harness import loaded, parse, run, sketch
from tests.precision.calibrating import normal

UNITS = np.where(np.arange(64) < 2, 1e5, 1).astype("f")
PLAIN, LAST = normal(64, 256) / 8, normal(256, 16) / 16
FOR_UNITS = PLAIN / UNITS[:, None]
BODY = "a = MatMul(x, w) r = Relu(a) y = MatMul(r, v)"


def error(want, got):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("target", [None, "onnxruntime"])
@pytest.mark.parametrize(("dtype", "most"), [("int8", 0.04), ("int4", 0.25)])
@pytest.mark.parametrize("is_ignored", [False, True], ids=["scaled", "ignored"])
def test_features_of_unlike_scale_all_count(dtype, most, target, is_ignored):
    first = PLAIN * (UNITS == 1)[:, None] if is_ignored else FOR_UNITS
    model = sketch("float[N,64] x", BODY, opset=21, w=first, v=LAST)
    result = optimize(model, dtype=dtype, target=target, verify=False).model
    feeds = {"x": normal(64, 64) * UNITS}
    assert error(run(model, feeds)["y"], run(result, feeds)["y"]) < most
    assert result.ByteSize() < 0.4 * model.ByteSize()


def test_filters_that_could_lose_a_channel_stay_in_float():
    weight = normal(32, 16, 3, 3)
    weight[0, 1:] *= 1e4  # the steps of the first result are far too large for the first channel
    weight[1:] *= 1e-4
    weight[1, 0], weight[2:, 0], weight[0, 0] = 1e-2, 0, 1e-2
    model = sketch("float[1,16,8,8] x", "y = Conv(x, w)", w=weight)
    report = optimize(model, dtype="int8", verify=False).report
    (layer,) = report.details["quantization"]["layers"]
    assert layer["form"] == "float" and "% off" in layer["why"]
    assert any("% off" in each and "--inputs" in each for each in report.warnings)


def test_a_price_does_not_overflow_float16():
    model = sketch("float[N,64] x", BODY, w=FOR_UNITS, v=LAST)
    done, feeds = optimize(model, dtype="fp16", verify=False), {"x": normal(8, 64) * UNITS}
    (got,) = ReferenceEvaluator(done.model).run(None, feeds)
    assert error(run(model, feeds)["y"], got) < 0.002
    assert done.model.ByteSize() < 0.95 * model.ByteSize()
    assert any("1e+05" in each and "--inputs" in each for each in done.report.warnings)


def test_a_branch_that_no_set_takes_does_not_overflow_float16():
    model = parse(
        """g (bool c, float[N,64] x) => (float[N,256] y) { y = If(c) <
        then_branch = t () => (float[N,256] a) { a = MatMul(x, w) },
        else_branch = e () => (float[N,256] b) { b = MatMul(x, v) }> }""",
        w=FOR_UNITS,
        v=PLAIN,
    )
    given = [{"c": np.array(False), "x": normal(8, 64)}]
    result = optimize(model, dtype="fp16", inputs=given, verify=False).model
    feeds = {"c": np.array(True), "x": normal(8, 64) * UNITS}
    assert error(run(model, feeds)["y"], ReferenceEvaluator(result).run(None, feeds)[0]) < 0.002
    assert result.ByteSize() < 0.8 * model.ByteSize()


NORM = "q = Mul(x, x) m = ReduceMean<axes=[1]>(q) s = Sqrt(m)"


@pytest.mark.parametrize(
    ("body", "scales", "is_unknown"),
    [
        ("y = Relu(x)", True, True),
        ("y = Tanh(x)", False, False),
        ("y = Clip(x, 0.0, 6.0)", False, False),
        ("y = Clip(x, 0.0)", True, True),
        ("y = Gather(plain, ids)", False, False),
        ("y = Cast<to=1>(ids)", True, False),  # float16 knows of counts by itself
        ("y = MatMul(x, plain)", True, False),
        ("a = MatMul(x, square) y = Add(a, x)", True, False),
        ("a = MatMul(x, small) y = Add(a, x)", True, True),
        ("t = Transpose(x) y = MatMul(x, t)", True, True),
        (f"{NORM} y = Div(x, s)", False, False),
        (f"{NORM} i = Reciprocal(s) y = Mul(x, i)", False, False),
        (f"{NORM} y = Mul(x, s)", True, True),
    ],
)
def test_what_follows_from_a_raw_input(body, scales, is_unknown):
    weights = {"plain": PLAIN, "square": PLAIN[:, :64], "small": FOR_UNITS[:, :64]}
    rewriter, values = loaded(sketch("float[N,64] x, int64[N] ids", body, opset=17, **weights))
    assert (values["y"] in scaling_with_inputs(rewriter.model)) == scales
    assert (values["y"] in of_unknown_size(rewriter.model)) == is_unknown


@pytest.mark.parametrize(
    ("given", "body", "shape", "axis"),
    [
        ("N,4", "MatMul(x, w)", (4, 9), 0),
        ("4,N", "MatMul(w, x)", (9, 4), 1),
        ("N,4", "Gemm<transB=1>(x, w)", (9, 4), 1),
        ("N,4", 'Einsum<equation="ni,oi->no">(x, w)', (9, 4), 1),
        ("N,4,5", "Conv(x, w)", (9, 4, 1), 1),
        ("N,4,5", "Conv<group=4>(x, w)", (4, 1, 4), 0),
        ("N,4,5", "ConvTranspose(x, w)", (4, 9, 1), 0),
    ],
)
def test_small_weights_imply_a_large_input(given, body, shape, axis):
    weight = np.full(shape, 0.5, "f")
    np.moveaxis(weight, axis, 0)[1] /= 5000
    _, values = loaded(sketch(f"float[{given}] x", f"y = {body}", w=weight))
    assert implied_size(values["y"].producer, values["x"]) == pytest.approx(5000, rel=1e-3)
