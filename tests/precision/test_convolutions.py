"""Convolutional networks in integers, in onnxruntime."""

import itertools
import math

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import graphopt
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.precision.forms import ConvolutionForm
from graphopt.precision.kinds import CONVOLUTIONS
from graphopt.precision.methods.filters import Filters, for_integers
from graphopt.precision.regions.cut import Cut
from graphopt.runtimes import Mode, Openable
from graphopt.runtimes.openvino import OpenVinoSession
from graphopt.targets import speeds_of, target_for
from graphopt.targets.opencv import OPENCV
from graphopt.targets.openvino import OPENVINO
from graphopt.targets.speeds import IntegerImages
from tests.harness import loaded, ops, run, sketch
from tests.precision.calibrating import calibrated, deployed_ops, normal, types_in_openvino

SAME = "pads=[1,1,1,1]"


def weights(uneven=False):
    """With `uneven`, the channels of Conv(x, w) differ 30 times in size, which `u` undoes."""
    sizes = np.geomspace(0.3, 10, 16, dtype="f") if uneven else np.ones(16, "f")
    return {
        "w": normal(16, 16, 3, 3) / 12 * sizes[:, None, None, None],
        "b": normal(16) / 2 * sizes,
        "u": normal(16, 16, 3, 3, seed=1) / 12 / sizes[:, None, None],
        "p": normal(16, 16, 1, 1) / 4,
        "d": normal(16, 1, 3, 3) / 3 / sizes[:, None, None, None],
        "j": normal(16, 32, 1, 1) / 5,
        "h": normal(16, 8, 1, 1) / 3,
        "k": normal(16, 8, 1, 1, seed=1) / 3,
        "q": normal(16, 16, 1, 1, seed=1) / 4,
        "t": normal(16, 16, 2, 3) / 4,
    }


def network(body, opset=18, uneven=False, outputs="y"):
    text = f"a = Conv<{SAME}>(x, w, b) {body}"
    return sketch("float[N,16,H,W] x", text, outputs, opset, **weights(uneven))


def images(count, first=0, shape=(1, 16, 12, 14)):
    return [{"x": normal(*shape, seed=seed)} for seed in range(first, first + count)]


def in_forms(model, folder, *forms, sets=None, target="onnxruntime"):
    """The forms are given to the layers in turn."""
    sets = images(8) if sets is None else sets
    rewriter, layers, calibration = calibrated(model, folder, sets, target=target)
    CONVOLUTIONS.apply(rewriter, list(zip(layers, itertools.cycle(forms))), calibration)
    rewriter.refresh()
    result = model_to_proto(rewriter.model)
    onnx.checker.check_model(result, full_check=True)
    return result


def error(model, result, shape=(2, 16, 10, 8)):
    """On an input of another size; the larger one with the runtime's optimizations on and off."""
    (feeds,) = images(1, 100, shape)
    want = run(model, feeds)
    deployed = ort.InferenceSession(result.SerializeToString()).run(list(want), feeds)
    pairs = [*zip(want.values(), deployed), *zip(want.values(), run(result, feeds).values())]  # noqa: B905
    assert all(a.shape == b.shape for a, b in pairs)
    return max(np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in pairs)


def error_in_openvino(model, result, shape=(2, 16, 10, 8)):
    (feeds,) = images(1, 100, shape)
    want = run(model, feeds)["y"]
    got = OpenVinoSession(Openable(result.SerializeToString()), Mode.PLAIN).run(feeds)["y"]
    return np.linalg.norm(got - want) / np.linalg.norm(want)


NEAREST = 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
BETWEEN = {
    "relu": "c = Relu(a)",
    "relu6": "c = Clip(a, 0.0, 6.0)",
    "clip": "c = Clip(a, -1.0, 2.0)",
    "leaky": "c = LeakyRelu<alpha=0.2>(a)",
    "hard swish": "c = HardSwish(a)",
    "spelled hard swish": "g = HardSigmoid<alpha=0.16666667>(a) c = Mul(a, g)",
    "swish": "g = Sigmoid(a) c = Mul(g, a)",
    "scale and shift": "e = HardSwish(a) f = Mul(e, 1.5) c = Add(f, -0.7)",
    "shift past all values": "e = Relu(a) c = Add(e, 2.0)",
    "residual": "e = Relu(a) f = Conv(e, p) g = Add(f, e) c = Relu(g)",
    "max pool": "e = Relu(a) c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)",
    "resize": f"c = Resize<{NEAREST}>(a, , [1.0, 1.0, 2.0, 3.0])",
    "slice": "c = Slice(a, [1], [-1], [2])",
    "split": "e, f = Split<axis=1, num_outputs=2>(a) g = Conv(e, h) i = Conv(f, k) c = Add(g, i)",
    "concat": "e = Relu(a) f = Conv(e, p) g = Concat<axis=1>(e, f) c = Conv(g, j)",
    "excite": "m = GlobalAveragePool(a) e = Conv(m, p) g = HardSigmoid(e) c = Mul(a, g)",
    "transposed": "e = ConvTranspose<strides=[2,3]>(a, t, b) c = Relu(e)",
}


@pytest.mark.parametrize("form", [ConvolutionForm.INTEGERS, ConvolutionForm.GATED_BY_CHANNEL])
@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("target", ["onnxruntime", None])
def test_a_region_stays_in_integers(tmp_path, between, form, target):
    uneven = form is ConvolutionForm.GATED_BY_CHANNEL and between not in ("clip", "swish", "split")
    model = network(f"{BETWEEN[between]} y = Conv<{SAME}>(c, u)", uneven=uneven)
    result = in_forms(model, tmp_path, form, target=target)
    assert error(model, result) < 0.05
    assert target or error_in_openvino(model, result) < 0.05
    empty = {"x": np.zeros((0, 16, 4, 4), "f")}
    assert not len(ort.InferenceSession(result.SerializeToString()).run(None, empty)[0])
    found = deployed_ops(result, tmp_path)
    assert found.count("QuantizeLinear") == found.count("DequantizeLinear") == 1


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("between", BETWEEN)
def test_openvino_runs_every_convolution_in_integers(tmp_path, between, uneven):
    model = network(f"{BETWEEN[between]} y = Conv<{SAME}>(c, u)", uneven=uneven)
    result = in_forms(model, tmp_path, ConvolutionForm.INTEGERS, target="openvino")
    limit = 0.15 if uneven else 0.05  # some of these mix weak channels with strong ones
    assert max(error(model, result), error_in_openvino(model, result)) < limit
    assert set(types_in_openvino(result, "Convolution")) == {"u8"}


def test_openvino_pools_and_adds_what_is_rounded(tmp_path):
    body = (
        "e = Relu(a) f = MaxPool<kernel_shape=[1,2]>(e) g = Conv(f, p) c = Add(g, f) y = Conv(c, q)"
    )
    result = in_forms(network(body), tmp_path, ConvolutionForm.INTEGERS, target="openvino")
    assert types_in_openvino(result, "Pooling") == ["u8"]


@pytest.mark.parametrize("between", BETWEEN)
def test_a_region_has_only_what_opencv_takes(tmp_path, between):
    def lacking(model):
        rewriter, _ = loaded(model)
        found = (form for node in rewriter.model.walk() for form in OPENCV.obstacles(node, 18))
        return [form.words for form in found if not form.is_wording]

    model = network(f"{BETWEEN[between]} y = Conv<{SAME}>(c, u)")
    result = in_forms(model, tmp_path, ConvolutionForm.INTEGERS, target="opencv")
    assert "QLinearConv" in ops(result) and error(model, result) < 0.05
    assert lacking(result) == lacking(model) == []


@pytest.mark.parametrize(
    "between",
    [
        "c = Tanh(a)",
        'c = Resize<mode="linear">(a, , [1.0, 1.0, 2.0, 2.0])',
        "c = Mul(a, -2.0)",
        "c = Clip(a, 1.0, 2.0)",
        "c = Concat<axis=2>(a, a)",
    ],
)
def test_other_operators_run_in_float_between_regions(tmp_path, between):
    model = network(f"{between} y = Conv<{SAME}>(c, u)")
    result = in_forms(model, tmp_path, ConvolutionForm.INTEGERS)
    assert error(model, result) < 0.05
    assert ops(result).count("QuantizeLinear") == ops(result).count("QLinearConv") == 2


@pytest.mark.parametrize("opset", [10, 11, 12])
def test_old_opsets(tmp_path, opset):
    body = "g = HardSigmoid(a) e = Mul(a, g) f = MaxPool<kernel_shape=[1,2]>(e) y = Conv(f, p)"
    model = network(body, opset)
    assert error(model, in_forms(model, tmp_path, ConvolutionForm.INTEGERS)) < 0.05


def test_an_image_inside_a_region_can_be_an_output(tmp_path):
    model = network("e = HardSwish(a) z = Add(e, 0.3) y = Conv(z, u)", uneven=True, outputs="y, z")
    assert error(model, in_forms(model, tmp_path, ConvolutionForm.GATED_BY_CHANNEL)) < 0.05


def test_a_gate_by_channel_saves_weak_channels(tmp_path):
    model = network(
        f"e = HardSwish(a) c = Add(e, 0.2) y = Conv<group=16, {SAME}>(c, d)", uneven=True
    )
    even, apart = (
        in_forms(model, tmp_path, form)
        for form in (ConvolutionForm.INTEGERS, ConvolutionForm.GATED_BY_CHANNEL)
    )
    assert error(model, apart) < error(model, even) / 2


def test_a_float_layer_between_regions_is_left_in_float_by_the_runtime(tmp_path):
    model = network("e = Conv(a, p) f = Relu(e) y = Conv(f, u)")
    result = in_forms(model, tmp_path, ConvolutionForm.INTEGERS, None)
    assert deployed_ops(result, tmp_path).count("QLinearConv") == 2


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Conv<group=2>", (6, 8, 3)),
        ("Conv", (6, 16, 1)),
        ("ConvTranspose<strides=[2]>", (16, 5, 4)),
        ("ConvTranspose<group=4>", (16, 3, 2)),
    ],
)
def test_stored_weights_are_widened_at_load(tmp_path, layer, weight, is_calibrated):
    model = sketch("float[N,16,9] x", f"y = {layer}(x, w)", w=normal(*weight))
    result = in_forms(
        model, tmp_path, ConvolutionForm.STORED, sets=images(4 * is_calibrated, shape=(1, 16, 9))
    )
    assert (
        next(t.data_type for t in result.graph.initializer if tuple(t.dims) == weight)
        == onnx.TensorProto.INT8
    )
    assert 0 < error(model, result, (2, 16, 9)) < 0.01
    assert "Cast" not in deployed_ops(result, tmp_path)


def offered(model, folder, sets):
    _, layers, calibration = calibrated(model, folder, sets, IntegerImages())
    return [[offer.form for offer in layer.study(calibration).offers] for layer in layers]


def test_integers_are_offered_only_where_they_pay_for_their_edges(tmp_path):
    body = "a = Conv(x, w) c = Tanh(a) y = Conv<group=16>(c, d)"
    model = sketch("float[1,16,40,40] x", body, w=normal(16, 16, 5, 5), d=normal(16, 1, 3, 3))
    sets = images(2, shape=(1, 16, 40, 40))
    assert offered(model, tmp_path, sets) == [
        [None, ConvolutionForm.STORED, ConvolutionForm.INTEGERS],
        [None],
    ]


def test_the_layers_of_a_region_share_its_gain(tmp_path):
    """Each would leave edges behind if it alone were widened, but those are not gained."""
    body = " ".join(f"v{i + 1} = Conv(v{i}, p{i})" for i in range(8)) + " y = Relu(v8)"
    filters = {f"p{i}": normal(32, 32, 1, 1, seed=i) / 6 for i in range(8)}
    model = sketch("float[1,32,40,40] v0", body, **filters)
    _, layers, calibration = calibrated(
        model, tmp_path, [{"v0": normal(1, 32, 40, 40)}], IntegerImages()
    )
    studies = [layer.study(calibration) for layer in layers]
    before, after = (sum(each.offers[i].nanoseconds[0] for each in studies) for i in (0, -1))
    assert before / 2 < after < before


@pytest.mark.parametrize("sets", [[], [{"x": np.full((1, 16, 40, 40), np.inf, "f")}]])
def test_without_a_known_range_only_the_weights_narrow(tmp_path, sets):
    model = sketch("float[1,16,40,40] x", "y = Conv(x, w)", w=normal(16, 16, 5, 5))
    assert offered(model, tmp_path, sets) == [[None, ConvolutionForm.STORED]]


def test_dead_channels_and_constant_images(tmp_path):
    model = sketch(
        "float[N,16,H,W] x",
        "a = Conv(x, w) e = Relu(a) y = Conv(e, w, b)",
        w=np.zeros((16, 16, 1, 1), "f"),
        b=normal(16),
    )
    assert error(model, in_forms(model, tmp_path, ConvolutionForm.INTEGERS)) < 0.02


@pytest.mark.parametrize("knows_pairs", [False, True])
@pytest.mark.parametrize("inputs", [3, 16])
def test_no_pair_of_products_overflows_sixteen_bits(inputs, knows_pairs):
    filters = Filters(normal(1, 64, inputs, 9), np.zeros(64, "f"))
    levels = for_integers(filters, np.ones(inputs), knows_pairs).levels.astype(int)
    pairs = levels.swapaxes(2, 3).reshape(64, -1)[:, : inputs * 9 // 2 * 2].reshape(64, -1, 2)
    assert 64 <= max(pairs.clip(0).sum(2).max(), -pairs.clip(max=0).sum(2).min()) <= 128


@pytest.mark.parametrize("seed", range(10))
def test_the_cut_is_the_cheapest(seed):
    rng, cut = np.random.default_rng(seed), Cut()
    gains, bonds = rng.normal(size=7), [(set(rng.choice(7, 3)), rng.random()) for _ in range(6)]
    for item, gain in enumerate(gains):
        cut.prefer(item, gain)
    for items, price in bonds:
        cut.bind(items, price)

    def cost(inside):
        split = (price for items, price in bonds if items & inside and items - inside)
        return sum(split) - sum(gains[item] for item in range(7) if item in inside)

    choices = (set(each) for size in range(8) for each in itertools.combinations(range(7), size))
    assert math.isclose(cost(cut.inside()), min(map(cost, choices)), abs_tol=1e-9)


def test_a_whole_run_keeps_the_floor_in_standard_operators():
    model = network(f"{BETWEEN['residual']} y = Conv<{SAME}>(c, u)")
    sets = images(8, shape=(1, 16, 32, 32))
    result = graphopt.optimize(model, dtype="int8", inputs=sets, keep="correlation:0.99").model
    assert not any(node.domain for node in result.graph.node)
    assert result.ByteSize() < model.ByteSize() * 0.7
    assert error(model, result) < 0.05


@pytest.mark.parametrize("shape", [(1, 768, 16, 16), (2, 768, 130)])
def test_a_pointwise_convolution_as_a_product(tmp_path, shape):
    weight = normal(768, 768, *[1] * (len(shape) - 2)) / 28
    model = sketch(f"float{list(shape)} x", "y = Conv(x, w, b)", w=weight, b=normal(768))
    rewriter, (layer,), calibration = calibrated(
        model, tmp_path, images(2, shape=shape), IntegerImages()
    )
    offer = next(
        each for each in layer.study(calibration).offers if "int8 by token, centred" in each.label
    )
    CONVOLUTIONS.apply(rewriter, [(layer, offer.form)], calibration)
    result, (feeds,) = model_to_proto(rewriter.model), images(1, 5, shape)
    assert "Conv" not in ops(result)
    want, got = (run(each, feeds)["y"] for each in (model, result))
    error = np.square(got - want).mean() / np.square(want).mean()
    assert offer.errors[0] / 3 < error < offer.errors[0] * 3 < 1e-3


@pytest.mark.parametrize("attrs", ["strides=[2,2]", "pads=[0,1,0,1]", "group=2"])
def test_other_convolutions_are_no_products(attrs):
    weight = normal(64, 32 if "group" in attrs else 64, 1, 1)
    rewriter, _ = loaded(sketch("float[N,64,8,8] x", f"y = Conv<{attrs}>(x, w)", w=weight))
    assert CONVOLUTIONS.find(rewriter.model)[0].as_product is None


@pytest.mark.parametrize("target", [None, "onnxruntime", "openvino"])
def test_a_shared_weight_is_stored_once(tmp_path, target):
    """The second reader has another range, and the third is too small to run in integers."""
    body = """a = Conv<pads=[1,1,1,1]>(x, w, b) e = Relu(a) f = Mul(e, g)
        y = Conv<pads=[1,1,1,1]>(f, w) m = GlobalMaxPool(x) z = Conv<pads=[1,1,1,1]>(m, w, b)"""
    sizes = np.geomspace(0.1, 3, 64, dtype="f")[:, None, None]
    filters = {"w": normal(64, 64, 3, 3) / 24, "b": normal(64), "g": sizes}
    model, shape = sketch("float[1,64,80,80] x", body, "y, z", **filters), (1, 64, 80, 80)
    rates = speeds_of(target_for(Options(target=target))).integer_images
    rewriter, (layer,), calibration = calibrated(
        model, tmp_path, images(4, shape=shape), rates, target
    )
    offer = layer.study(calibration).offers[-1]
    CONVOLUTIONS.apply(rewriter, [(layer, offer.form)], calibration)
    result = model_to_proto(rewriter.model)
    assert ops(result).count("Cast") == 1 and ops(result).count("QuantizeLinear") >= 2
    assert offer.bytes < result.ByteSize() < 0.3 * model.ByteSize()
    assert error(model, result, shape) < 0.05


@pytest.mark.parametrize(("target", "is_wrong"), [("onnxruntime", True), (None, False)])
def test_check_knows_the_scales_that_openvino_misreads(tmp_path, target, is_wrong):
    model = network(f"y = Conv<{SAME}>(a, u)", uneven=True)
    result = in_forms(model, tmp_path, ConvolutionForm.INTEGERS, target=target)
    found = [OPENVINO.obstacles(node, 18) for node in loaded(result)[0].model.walk()]
    assert any(found) == (error_in_openvino(model, result) > 0.2) == is_wrong
