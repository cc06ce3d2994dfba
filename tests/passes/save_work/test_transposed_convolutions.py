import numpy as np
import pytest

from tests.harness import check_case, ops, sketch
from tests.passes.save_work.convolution_checks import assert_same_as_deployed, with_offer_taken

X = "float[N,16,L] x"


def test_a_stride_becomes_channels_and_a_shuffle():
    check_case(
        "float[N,16,500] x",
        "y = ConvTranspose<strides=[2], pads=[7,7]>(x, w, b)",
        "y = Slice(Reshape(Transpose<perm=[0,1,3,2]>(Reshape("
        "Conv<kernel_shape=[1,8], pads=[0,4,0,4]>(Unsqueeze(x, [2]), float[32,16,1,8], float[32]),"
        "[0, 16, 2, 501])), [0, 16, 1002]), [1], [-1], [2])",
        {"w": (16, 16, 16), "b": (16,)},
        target="onnxruntime",
    )


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("strides=[4], pads=[2,2]", (16, 8, 8)),
        ("strides=[3], pads=[4,0], output_padding=[2]", (16, 8, 9)),
        ("strides=[2], group=4", (16, 2, 2)),
        ("pads=[1,2]", (16, 8, 3)),
        ("strides=[2,2], pads=[1,1,1,1]", (16, 8, 4, 4)),
        ("strides=[1,3], pads=[0,1,0,2]", (16, 8, 1, 6)),
        ("strides=[3,2], pads=[0,2,1,0], output_padding=[1,1], group=2", (16, 4, 3, 4)),
    ],
)
def test_phases_give_the_same_numbers(attributes, weight):
    x = X if len(weight) == 3 else "float[N,16,H,W] x"
    model = sketch(x, f"y = ConvTranspose<{attributes}>(x, w, b)", w=weight, b=(8,))
    result = with_offer_taken(model, "convolve_phases")
    assert "ConvTranspose" not in ops(result)
    assert_same_as_deployed(model, result, length=7)


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("strides=[2]", (16, 8, 3)),
        ("strides=[2], dilations=[2]", (16, 8, 4)),
        ("strides=[2], output_shape=[7]", (16, 8, 4)),
        ('strides=[2], auto_pad="SAME_UPPER"', (16, 8, 4)),
        ("strides=[2], pads=[2,0]", (16, 8, 2)),
        ("strides=[2]", np.full((16, 8, 4), np.inf, np.float32)),
    ],
)
def test_near_misses(attributes, weight):
    model = sketch(X, f"y = ConvTranspose<{attributes}>(x, w)", w=weight)
    assert ops(with_offer_taken(model, "convolve_phases")) == ["ConvTranspose"]


def test_a_small_image_kernel_stays_since_the_shuffle_takes_longer():
    body, weights = "y = ConvTranspose<strides=[2,2]>(x, w)", {"w": (16, 4, 2, 2)}
    check_case("float[N,16,H,W] x", body, None, weights, target="onnxruntime")
