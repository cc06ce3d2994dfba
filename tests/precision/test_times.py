"""The estimate of time for narrow layers."""

import pytest

from graphopt.analysis.time import Estimate
from graphopt.targets.speeds import IntegerImages, Speeds
from tests.harness import loaded, sketch
from tests.precision.calibrating import calibrated, normal


def times(folder, rows, width, target="onnxruntime"):
    """Of a product's forms, by label."""
    model = sketch(f"float[{rows},{width}] x", "y = MatMul(x, w)", w=normal(width, width))
    sets = [{"x": normal(rows, width, seed=seed)} for seed in range(2)]
    _, (layer,), calibration = calibrated(model, folder, sets, target=target, bits=4)
    return {offer.label: offer.nanoseconds[0] for offer in layer.study(calibration).offers}


def is_rising(numbers):
    return numbers == sorted(set(numbers))


@pytest.mark.parametrize(
    "labels",
    [
        ["static int8", "int8 by token", "4-bit blocks", "float"],
        ["static int8", "static int8, smoothed", "static int8, centred, smoothed"],
        ["static int8, smoothed", "static int8, rotated", "static int8, smoothed, rotated"],
    ],
)
def test_each_step_around_a_product_takes_time(tmp_path, labels):
    found = times(tmp_path, 128, 512)
    assert is_rising([found[label] for label in labels])
    assert found["8-bit weights"] == found["float"]


@pytest.mark.parametrize(("rest", "is_free"), [("Relu(p)", True), ("Add(p, n)", False)])
def test_a_normalization_takes_up_smoothing(tmp_path, rest, is_free):
    body = f"n = LayerNormalization(x, g) p = MatMul(n, w) y = {rest}"
    model = sketch("float[128,64] x", body, opset=17, g=normal(64), w=normal(64, 64))
    _, (layer,), calibration = calibrated(model, tmp_path, [{"x": normal(128, 64)}])
    found = {offer.label: offer.nanoseconds for offer in layer.study(calibration).offers}
    assert (found["static int8, smoothed"] == found["static int8"]) == is_free


def test_a_single_row_waits_for_its_weights(tmp_path):
    found = times(tmp_path, 1, 1024)
    assert is_rising([found[label] for label in ("4-bit blocks", "8-bit blocks", "float")])
    assert 1024**2 * Speeds().weight_byte < found["dynamic int8"] < found["float"] / 3


def test_a_tiny_product_is_fastest_in_float(tmp_path):
    found = times(tmp_path, 1, 32)
    assert min(found.values()) == found["float"] < found["dynamic int8"]


def test_a_kernel_that_scales_its_sums_saves_time(tmp_path_factory):
    own, standard = (
        times(tmp_path_factory.mktemp("store"), 128, 128, target)["static int8"]
        for target in ("onnxruntime", None)
    )
    assert own < standard


RATES = IntegerImages(
    by_operator={"MaxPool": 2, "Mul": 3, "GlobalAveragePool": 5, "Concat": 7},
    multiply_add=1,
    depthwise_multiply_add=4,
    tap=10,
    result=100,
)


@pytest.mark.parametrize(
    ("body", "weight", "nanoseconds"),
    [
        ("Conv(x, w)", (32, 16, 1, 1), 32 * 64 * (16 + 100)),
        ("Conv(x, w)", (24, 16, 1, 1), 32 * 64 * 16 + 24 * 64 * 100),  # pays for whole blocks
        ("Conv(x, w)", (16, 16, 3, 3), 16 * 36 * (16 * 9 + 100 + 8 * 10)),
        ("Conv<group=16>(x, w)", (16, 1, 3, 3), 16 * 36 * (100 + 9 * (4 + 1 / 16))),
        ("ConvTranspose<strides=[2,2]>(x, w)", (16, 4, 2, 2), 4 * 256 * (16 + 100 + 7)),
        ("MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", (1,), 16 * 16 * 4 * 2),
        ("GlobalAveragePool(x)", (1,), 16 * 64 * 5),
        ("Mul(x, w)", (1, 16, 1, 1), 16 * 64 * 3 + 64 * 1000),  # a run for each pixel
    ],
)
def test_an_image_of_integers(body, weight, nanoseconds):
    rewriter, _ = loaded(sketch("float[1,16,8,8] x", f"y = {body}", w=normal(*weight)))
    estimate = Estimate(Speeds(node=0, broadcast_run=1000, integer_images=RATES), {})
    (node,) = rewriter.model.graph.nodes
    assert estimate.in_integers(node) == pytest.approx(nanoseconds)
