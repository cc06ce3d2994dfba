import pytest

from tests.harness import cases, check_case, ops, optimized, sketch
from tests.passes.save_work.convolution_checks import assert_same_as_deployed, with_offer_taken

X = "float[N,32,1,4000] x"
CONV = "Conv<pads=[0,1,0,1]>"
W = {"w": (32, 32, 1, 3), "v": (32, 32, 1, 3)}


def chain(conv=CONV, skip="x", last="y = Add(d, s)"):
    return f"""a = LeakyRelu(x) b = {conv}(a, w) s = Add(b, {skip})
        c = LeakyRelu(s) d = {conv}(c, v) {last}"""


@cases(
    (
        X,
        chain(),
        "t1 = float[32,1,1,1] t2 = Conv<group=32>(x, t1)"
        f"t3 = Add({CONV}(LeakyRelu(Conv<group=32>(t2, t1)), float[32,32,1,3]), t2)"
        f"y = Add({CONV}(LeakyRelu(Conv<group=32>(t3, t1)), float[32,32,1,3]), t3)",
        W,
    ),
    # The convolutions do these activations already.
    (X, f"a = {CONV}(x, w) b = LeakyRelu(a) c = {CONV}(b, v) y = Add(c, x)", None, W),
)
def test_a_chain_stays_in_blocks(case):
    check_case(*case, target="onnxruntime")


@pytest.mark.parametrize(
    ("inputs", "body", "weights"),
    [
        ("float[N,12,1,4000] x", chain(), {"w": (12, 12, 1, 3), "v": (12, 12, 1, 3)}),
        (f"{X}, float[N,32,1,1] g", chain(skip="g"), W),
        (X, chain(last="y = Mul(d, c)"), W),
    ],
    ids=["part of a block", "a sum that broadcasts", "an activation that leaves the blocks"],
)
def test_near_misses(inputs, body, weights):
    model = sketch(inputs, body, **weights)
    assert ops(with_offer_taken(model, "keep_residuals_in_blocks")).count("Conv") == 2


def test_a_sequence_of_any_length_keeps_its_numbers():
    model = sketch("float[N,32,L] x", chain("Conv<pads=[1,1]>"), w=(32, 32, 3), v=(32, 32, 3))
    result = optimized(model, target="onnxruntime")
    assert [ops(result).count(op) for op in ("Unsqueeze", "Conv")] == [1, 5]
    assert_same_as_deployed(model, result, length=24)
