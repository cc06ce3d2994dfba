"""Each method wins back quality on data that needs it, as a layer uses it in onnxruntime."""

import numpy as np
import onnx
import pytest

from graphopt.ir.to_proto import model_to_proto
from graphopt.precision.forms import ConvolutionForm
from graphopt.precision.kinds import Kinds
from graphopt.precision.layer import Offer
from graphopt.precision.layers import product_errors
from graphopt.precision.methods import equalization, filters, grids, ranges
from graphopt.precision.spellings import convolutions, matrices, qlinear
from tests.harness import run, sketch
from tests.precision.calibrating import calibrated, normal

PRODUCT = sketch("float[N,64] x", "y = MatMul(x, w)", w=normal(64, 64) / 8)
SAME_CHANNELS = np.eye(16, dtype="f")[:, :, None, None]


def offer_of(layer, label, calibration):
    if layer.operator == "Conv":  # these are too small to be offered integers
        return Offer(label, ConvolutionForm(label), (), 0)
    return next(offer for offer in layer.study(calibration).offers if offer.label == label)


@pytest.fixture
def narrowed(tmp_path_factory):
    def narrowed(model, data, label, target="onnxruntime"):
        """`data` makes an input from a seed. Each layer takes its offer of that label."""
        folder, sets = tmp_path_factory.mktemp("store"), [{"x": data(seed)} for seed in range(8)]
        rewriter, layers, calibration = calibrated(model, folder, sets, target=target, bits=4)
        offers = [offer_of(layer, label, calibration) for layer in layers]
        Kinds("int8").apply(rewriter, offers, calibration)
        return model_to_proto(rewriter.model)

    return narrowed


@pytest.fixture
def error(narrowed):
    def error(model, data, label):
        """On inputs that calibration did not see."""
        result, sets = narrowed(model, data, label), [{"x": data(seed)} for seed in range(8, 12)]
        return np.linalg.norm([run(result, each)["y"] - run(model, each)["y"] for each in sets])

    return error


@pytest.fixture
def gain(error, monkeypatch):
    def gain(model, data, label, *leaving_out):
        """The error once `leaving_out` has replaced the method, over the error with it."""
        with_it = error(model, data, label)
        monkeypatch.setattr(*leaving_out)
        return error(model, data, label) / with_it

    return gain


def rows(seed):
    return normal(64, 64, seed=seed + 1)


def image(seed):
    return normal(1, 16, 16, 16, seed=seed)


def test_gptq_hides_errors_where_correlated_inputs_cancel_them(gain):
    def data(seed):
        return rows(seed)[:, :4] @ normal(4, 64) * 5 + rows(seed)

    assert gain(PRODUCT, data, "4-bit blocks", matrices, "error_feedback", lambda _: None) > 2


def test_smoothing_tames_channels_that_are_always_large(error):
    sizes = np.where(np.arange(64) % 16, 1, 60).astype("f")
    model = sketch("float[N,64] x", "y = MatMul(x, w)", w=normal(64, 64) / sizes[:, None])
    plain, smoothed = (
        error(model, lambda seed: rows(seed) * sizes, label)
        for label in ("int8 by token", "int8 by token, smoothed")
    )
    assert plain > 10 * smoothed


def test_rotation_spreads_outliers_in_any_channel(error):
    def data(seed):
        return rows(seed) + 60 * np.eye(64, dtype="f")[np.random.default_rng(seed).permutation(64)]

    plain, rotated = (
        error(PRODUCT, data, label) for label in ("int8 by token", "int8 by token, rotated")
    )
    assert plain > 1.2 * rotated


def test_centring_takes_away_what_all_rows_share(error):
    plain, centred = (
        error(PRODUCT, lambda seed: rows(seed) + 30 * normal(64), label)
        for label in ("int8 by token, smoothed", "int8 by token, centred, smoothed")
    )
    assert plain > 5 * centred


def test_a_static_range_clips_a_rare_outlier(gain):
    def data(seed):
        numbers = normal(256, 512, seed=seed)
        numbers[0, 0] = 150 * (seed == 7)
        return numbers

    model = sketch("float[N,512] x", "y = MatMul(x, w)", w=normal(512, 64))
    assert gain(model, data, "static int8", product_errors, "_SHRINKS", (1,)) > 1.5


def test_the_range_of_an_image_clips_a_rare_outlier(gain):
    def data(seed):
        numbers = normal(1, 16, 128, 128, seed=seed)
        numbers[0, :, 0, 0] = 100 * (seed == 7)
        return numbers

    model = sketch("float[1,16,128,128] x", "y = Conv(x, w)", w=normal(16, 16, 1, 1))
    assert gain(model, data, "static int8", grids, "_SHARES", np.ones(1)) > 1.1


def test_the_range_of_an_image_reaches_peaks_that_the_sampled_pixels_miss(gain):
    def data(seed):
        numbers = normal(1, 16, 256, 256, seed=seed)
        numbers[0, :, 9, 9] = 100
        return numbers

    model = sketch("float[1,16,256,256] x", "y = Conv(x, w)", w=SAME_CHANNELS)
    assert gain(model, data, "static int8", grids, "_PIXELS_AT_A_PEAK", 0) > 1.5


def test_channels_that_are_strong_by_turns_are_hardly_equalized(gain):
    def data(seed):
        sizes = np.where(np.arange(16) == seed, 1, 0.05).astype("f")
        return image(seed) * sizes[:, None, None]

    model = sketch("float[1,16,16,16] x", "y = Conv(x, w)", w=SAME_CHANNELS)
    assert gain(model, data, "static int8", equalization, "_steadiness", lambda _: 1) > 2


def test_equalization_saves_weak_channels(gain):
    sizes = np.geomspace(0.3, 10, 16, dtype="f")[:, None, None]
    weights = {
        "w": normal(16, 16, 1, 1) * sizes[:, None],
        "u": normal(16, 16, 1, 1, seed=1) / sizes,
    }
    model = sketch("float[1,16,16,16] x", "a = Conv(x, w) r = Relu(a) y = Conv(r, u)", **weights)
    assert gain(model, image, "static int8", ranges.Ranges, "_equalizer", lambda *_: None) > 2


@pytest.mark.parametrize("label", ["static int8", "8-bit weights"])
def test_squant_cancels_the_errors_of_a_window_on_a_smooth_image(gain, label):
    def data(seed):
        return np.tile(normal(16, 16, 1, 1, seed=seed), (1, 1, 5, 5))

    weight = normal(16, 16, 5, 5)
    weight -= weight.mean((2, 3), keepdims=True) * 0.9  # it looks for edges, so results are small
    model = sketch("float[16,16,5,5] x", "y = Conv(x, w)", w=weight)
    assert gain(model, data, label, filters, "_MOST_COMPENSATED", 0) > 2


@pytest.mark.parametrize(
    ("label", "spelling"), [("static int8", qlinear), ("8-bit weights", convolutions)]
)
def test_the_bias_takes_the_mean_error_of_a_convolution(gain, label, spelling):
    weight = normal(64, 16, 1, 1)
    model = sketch(
        "float[1,16,16,16] x", "y = Conv(x, w, b)", w=weight, b=-20 * weight.sum((1, 2, 3))
    )
    leaving_out = spelling, "corrected_bias", lambda given, *_: given.bias
    assert gain(model, lambda seed: image(seed) + 20, label, *leaving_out) > 2


@pytest.mark.parametrize(
    ("target", "largest"),
    [("onnxruntime", range(100, 128)), ("openvino", [64]), (None, [64])],
)
@pytest.mark.parametrize("is_product", [False, True])
def test_weights_pass_64_only_where_the_pairs_are_known(narrowed, is_product, target, largest):
    convolution = sketch("float[1,16,16,16] x", "y = Conv(x, w)", w=normal(64, 16, 1, 1))
    model, data = (PRODUCT, rows) if is_product else (convolution, image)
    result = narrowed(model, data, "static int8", target)
    (levels,) = (
        onnx.numpy_helper.to_array(each)
        for each in result.graph.initializer
        if each.data_type == onnx.TensorProto.INT8 and len(each.dims) > 1
    )
    assert np.abs(levels).max() in largest
