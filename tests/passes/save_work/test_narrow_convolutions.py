import numpy as np
import pytest

from tests.harness import assert_equivalent, cases, check_case, ops, optimized, sketch
from tests.passes.save_work.convolution_checks import assert_same_as_deployed, with_offer_taken

LONG = "float[N,32,2000] x"


@cases(
    (
        LONG,
        "y = Conv<pads=[1,1]>(x, w, [0.5])",
        "t1 = Pad(Conv(x, float[3,32,1]), [0, 0, 1, 0, 0, 1])"
        "y = Add(Sum(Slice(t1, [0, 0], [1, -2], [1, 2]), Slice(t1, [1, 1], [2, -1], [1, 2]),"
        "Slice(t1, [2, 2], [3, 9223372036854775807], [1, 2])), [[0.5]])",
        {"w": (1, 32, 3)},
    ),
    (LONG, "y = Conv(x, w)", None, {"w": (1, 32, 1)}),
    (LONG, "y = Conv<strides=[2]>(x, w)", None, {"w": (1, 32, 3)}),
    (LONG, "y = Conv<group=2>(x, w)", None, {"w": (2, 16, 3)}),
    (LONG, "y = Conv<pads=[1,1]>(x, w)", None, {"w": np.full((1, 32, 3), np.inf, np.float32)}),
    (LONG, "a = Conv(x, w) y = Floor(a)", None, {"w": np.ones((1, 32, 3), np.float32)}),
    (f"{LONG}, float[1,32,3] w", "y = Conv(x, w)"),
    ("float[N,8,40,40] x", "y = Conv(x, w)", None, {"w": (32, 8, 3, 3)}),
)
def test_kernels_in_parts(case):
    check_case(*case, target="onnxruntime")


@pytest.mark.parametrize(
    ("x", "attributes", "weight"),
    [
        ("[N,1,301]", "strides=[2], pads=[127,127]", (1, 1, 256)),
        ("[N,16,300]", "strides=[2], dilations=[2], pads=[3,0]", (2, 16, 5)),
        ("[N,8,30,31]", "pads=[1,9,1,9]", (8, 8, 3, 19)),
        ("[N,32,30,31]", 'auto_pad="SAME_UPPER"', (1, 32, 4, 3)),
        ("[N,16,30,31]", "strides=[1,3], dilations=[2,1], pads=[6,2,0,1]", (3, 16, 5, 5)),
    ],
)
def test_parts_give_the_same_numbers(x, attributes, weight):
    body = f"y = Conv<{attributes}>(x, w, b)"
    model = sketch(f"float{x} x", body, w=weight, b=weight[:1])
    result = with_offer_taken(model, "split_kernel")
    assert "Sum" in ops(result)
    assert_same_as_deployed(model, result)


@pytest.mark.parametrize(("pads", "padded_after"), [([1, 1], True), ([2, 1], False)])
def test_padding_stays_in_a_convolution_that_takes_an_empty_sequence(pads, padded_after):
    model = sketch("float[N,32,L] x", f"y = Conv<pads={pads}>(x, w)", w=(1, 32, 3))
    result = with_offer_taken(model, "split_kernel")
    assert "Sum" in ops(result) and ("Pad" in ops(result)) == padded_after
    assert_equivalent(model, result, [{"x": np.ones((1, 32, int(padded_after)), np.float32)}])


def test_many_parts_dont_outgrow_a_small_file():
    body = " ".join(f"x{i + 1} = Conv<pads=[15,16]>(x{i}, w{i})" for i in range(24))
    weights = {f"w{i}": (1, 1, 32) for i in range(24)}
    model = sketch("float[1,1,8000] x0", body, "x24", **weights)
    result = optimized(model, target="onnxruntime")
    assert "Sum" in ops(result)
    assert result.ByteSize() <= model.ByteSize() * 1.1 + 4096
