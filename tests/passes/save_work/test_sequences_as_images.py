import numpy as np
import pytest

from tests.harness import cases, check_case, ops, optimized, sketch
from tests.passes.save_work.convolution_checks import assert_same_as_deployed

X = "float[N,32,L] x"
PADDED = "Conv<pads=[2,2]>"
LIFTED = "Conv<kernel_shape=[1,5], pads=[0,2,0,2]>"
W = {"w": (32, 32, 5), "v": (32, 32, 5)}


@cases(
    (
        X,
        f"a = {PADDED}(x, w) b = LeakyRelu(a) c = {PADDED}(b, v) y = Add(x, c)",
        "t1 = Unsqueeze(x, [2])"
        f"y = Squeeze(Add(t1, {LIFTED}(LeakyRelu({LIFTED}(t1, float[32,32,1,5])),"
        "float[32,32,1,5])), [2])",
        W,
    ),
    (
        X,
        "y = Conv<group=32, strides=[2], dilations=[3], pads=[9,7]>(x, w, b)",
        "y = Squeeze(Conv<dilations=[1,3], group=32, kernel_shape=[1,5], pads=[0,9,0,7],"
        "strides=[1,2]>(Unsqueeze(x, [2]), float[32,1,1,5], float[32]), [2])",
        {"w": (32, 1, 5), "b": (32,)},
    ),
    (
        X,
        'y = Conv<auto_pad="SAME_LOWER">(x, w)',
        "y = Squeeze(Conv<kernel_shape=[1,4], pads=[0,2,0,1]>(Unsqueeze(x, [2]),"
        "float[32,32,1,4]), [2])",
        {"w": (32, 32, 4)},
    ),
    (X, 'y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w)', None, {"w": (32, 32, 5)}),
    (X, f"a = {PADDED}(x, w) y = Floor(a)", None, {"w": np.ones((32, 32, 5), np.float32)}),
    (f"{X}, float[32,32,5] w", f"y = {PADDED}(x, w)"),
    (X, f"y = {PADDED}(x, w)", None, {"w": np.full((32, 32, 5), np.inf, np.float32)}),
    ("float[N,1,L] x", "y = Conv(x, w)", None, {"w": (512, 1, 2)}),  # the reorder takes longer
)
def test_convolutions_of_a_sequence(case):
    check_case(*case, target="onnxruntime")


def test_nothing_is_added_without_a_target():
    check_case(X, f"a = {PADDED}(x, w) b = Relu(a) y = {PADDED}(b, v)", None, W)


@pytest.mark.parametrize(
    ("between", "regions"),
    [
        ("b = PRelu(a, channel)", 1),
        ("b = InstanceNormalization(a, gain, gain)", 1),
        ("b = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1]>(a)", 1),
        ("g = GlobalAveragePool(a) b = Mul(a, g)", 1),
        ("m = Mul(a, x) b = Clip(m, 0.0, 6.0)", 1),
        ("b = MaxPool<kernel_shape=[2]>(a)", 2),
        ("b = Concat<axis=2>(a, x)", 2),
        ("b = Softmax(a)", 2),
    ],
)
def test_what_stays_an_image_between_two_convolutions(between, regions):
    body = f"a = {PADDED}(x, w) {between} y = {PADDED}(b, v)"
    model = sketch(X, body, channel=(32, 1), gain=(32,), **W)
    result = optimized(model, target="onnxruntime", passes=["save-work"])
    assert ops(result).count("Squeeze") == regions
    assert_same_as_deployed(model, result, length=24)


def test_a_region_may_feed_itself_from_outside():
    body = f"a = {PADDED}(x, w) s = Softmax(a) b = Concat<axis=-2>(a, s) y = {PADDED}(b, v)"
    expected = "Unsqueeze Conv Squeeze Softmax Unsqueeze Concat Conv Squeeze"
    weights = {"w": (32, 32, 5), "v": (32, 64, 5)}
    check_case(X, body, expected, weights, target="onnxruntime", passes=["save-work"])


def test_a_sound_is_taken_to_be_long_enough_for_its_strides():
    body = """u = Unsqueeze(x, [1]) a = Conv<strides=[160], pads=[0,160]>(u, first)
        s = Softmax(a) y = Conv<strides=[2], pads=[1,1]>(s, w)"""
    model = sketch("float[N,L] x", body, first=(64, 1, 160), w=(64, 64, 3))
    result = optimized(model, target="onnxruntime")
    assert (64, 64, 1, 3) in [tuple(weight.dims) for weight in result.graph.initializer]
