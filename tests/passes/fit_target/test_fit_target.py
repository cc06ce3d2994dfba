"""What a target spells out, keeps, folds and names."""

import numpy as np
import pytest

from graphopt import GraphoptError, optimize
from graphopt.runtimes import RUNTIMES, Openable
from tests.harness import (
    assert_same_outputs,
    check_case,
    check_rewrite,
    make_feeds,
    ops,
    optimized,
    parse,
    run,
    sketch,
)

ROWS, IMAGE, SOUND = "float[2,3,4] x", "float[1,3,4,4] x", "float[1,3,8] x"
SWISH = "a = Add(x, 3.0) b = Clip(a, 0.0, 6.0) c = Mul(x, b) y = Div(c, 6.0)"
TANH_GELU = """p = Pow(x, 3.0) q = Mul(p, 0.044715) r = Add(x, q) s = Mul(r, 0.7978845608)
    t = Tanh(s) u = Add(t, 1.0) h = Mul(x, 0.5) y = Mul(h, u)"""
SIGNS = "a = Greater(x, 0.0) b = Less(x, 1.0) c = {}(a, b) y = Where(c, x, 2.0)"


def assert_right_in(runtime, before, after):
    feeds, session = make_feeds(before), RUNTIMES[runtime](Openable(after.SerializeToString()))
    want, got = run(before, feeds), session.run(feeds)
    assert_same_outputs(want, {name: session.conformed(got[name], want[name]) for name in want})


def warnings(model, target, **options):
    return optimize(model, target=target, verify=False, **options).report.warnings


@pytest.mark.parametrize(
    ("inputs", "body", "expected", "keywords"),
    [
        (IMAGE, "y = Conv(x, w)", "Conv", {"w": (2, 3, 3, 3)}),
        (IMAGE, 'y = Resize<mode="linear">(x, "", [1.0, 1.0, 1.5, 2.0])', "Resize", {}),
        (IMAGE, "y = Pad(x, [1, 2], 0.0, [-1])", "y = Pad(x, [0, 0, 0, 1, 0, 0, 0, 2], 0.0)", {}),
        (IMAGE, "y = Squeeze(x)", "y = Squeeze(x, [0])", {}),
        (ROWS, "y, z = Split<axis=1, num_outputs=2>(x)", "Split", {}),
        (
            ROWS,
            "a = Gather(x, i) b = Softmax(a) y = Unsqueeze(b, i)",
            "Gather Softmax Unsqueeze",
            {"i": np.array([1])},
        ),
        (ROWS, "y = Unsqueeze(x, [1, 3])", "y = Reshape(x, [2, 1, 3, 1, 4])", {}),
        ("float[A,B] x", "y = Unsqueeze(x, [0, 2])", "Unsqueeze Unsqueeze", {}),
        (ROWS, "y = Slice(x, [-1], [-9], [2], [-1])", "y = Gather<axis=2>(x, [3, 2, 1, 0])", {}),
        (ROWS, "y = Tile(x, [1, 2, 1])", "y = Concat<axis=1>(x, x)", {}),
        (ROWS, "y = Tile(x, [2, 1, 1])", "Tile", {}),
        (ROWS, 'y = Pad<mode="reflect">(x, [0, 0, 1, 0, 0, 2])', "Unsqueeze Pad Squeeze", {}),
        (SOUND, 'y = Resize(x, "", [1.0, 1.0, 2.0])', "Unsqueeze Resize Squeeze", {}),
        (SOUND, "y = Conv<pads=[2, 0]>(x, w)", "Pad Conv", {"w": (2, 3, 3)}),
        (IMAGE, "y = Conv<pads=[0, 0, 2, 0]>(x, w)", "Pad Conv", {"w": (2, 3, 1, 1)}),
        (IMAGE, "y = Conv<pads=[2, 0, 0, 0]>(x, w)", "Conv", {"w": (2, 3, 1, 1)}),
        (SOUND, "y = Conv<pads=[1, 1]>(x, w)", "Conv", {"w": (2, 3, 3)}),
        (
            SOUND,
            "y = ConvTranspose<strides=[2], pads=[1, 1]>(x, w)",
            "Unsqueeze ConvTranspose Squeeze",
            {"w": (3, 2, 3)},
        ),
        (
            IMAGE,
            "y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1>(x)",
            "Pad AveragePool",
            {},
        ),
        (ROWS, "y = Softmax(x)", "Flatten Softmax Reshape", {"opset": 11}),
        (ROWS, "y = Softmax<axis=2>(x)", "Softmax", {"opset": 11}),
        (ROWS, "a = Exp(x) y = Mean(x, a)", "y = Div(Sum(x, Exp(x)), 2.0)", {}),
        (ROWS, "y = IsNaN(x)", "y = Not(Equal(x, x))", {}),
        (ROWS, SIGNS.format("And"), "Greater Less Cast Cast Mul Greater Where", {}),
        (ROWS, SIGNS.format("Or"), "Greater Less Cast Cast Add Greater Where", {}),
        (ROWS, SIGNS.format("Xor"), "Greater Less Cast Cast Sub Abs Greater Where", {}),
        (ROWS, "y = Gelu(x)", "Gelu", {"opset": 20}),
        (
            ROWS,
            'y = Gelu<approximate="tanh">(x)',
            "Pow Mul Add Mul Tanh Add Mul Mul",
            {"opset": 20},
        ),
        (
            ROWS,
            "y = RMSNormalization(x, w)",
            "Pow ReduceMean Add Sqrt Div Mul",
            {"opset": 23, "w": (4,)},
        ),
    ],
    ids=lambda given: given if isinstance(given, str) and "(x" in given else "",
)
def test_what_opencv_lacks_is_spelled_otherwise(inputs, body, expected, keywords):
    before = sketch(inputs, body, **keywords)
    after = check_rewrite(before, expected, target="opencv")
    assert not warnings(after, "opencv")
    assert_right_in("opencv", before, after)


def test_a_grid_is_folded_for_opencv_although_the_file_grows():
    body = "r = Range(0.0, 64.0, 1.0) g = Expand(r, [64, 64]) y = Concat<axis=0>(x, g)"
    model = sketch("float[1,64] x", body)
    assert ops(optimized(model, target="opencv")) == ["Concat"]
    assert "Expand" in ops(optimized(model, target="openvino"))


def test_what_is_left_is_named_with_its_node():
    body = "s = Shape(x) [spread] e = Expand(1.0, s) [best] y, i = TopK(e, [1])"
    model = sketch("float[N,4] x", body.replace("Expand(1.0", "Expand(w"), w=(4,))
    assert sorted(warnings(model, "opencv")) == [
        "opencv 4.10 has no Expand with sizes that are computed as it runs, which is at 'spread'; "
        "try --input-shape",
        "opencv 4.10 has no TopK, which is at 'best'",
    ]
    assert not warnings(model, "openvino")


def test_an_input_that_opencv_cannot_be_fed_is_named():
    model = sketch("float[2] x, float[1] rate", "y = Relu(x)")
    (warning,) = warnings(model, "opencv")
    assert "can't be fed 'rate'" in warning
    assert not warnings(model, "opencv", input_values={"rate": [1.0]})


def test_openvino_gets_the_activation_that_it_fuses():
    before = sketch(IMAGE, SWISH, opset=11)
    after = check_rewrite(before, "y = HardSwish(x)", target="openvino")
    assert after.opset_import[0].version == 14
    assert_right_in("openvino", before, after)
    assert (
        optimized(sketch(IMAGE, "y = Relu(x)", opset=11), target="openvino").opset_import[0].version
        == 11
    )


@pytest.mark.parametrize(
    ("target", "opset", "body", "versions"),
    [
        ("onnxruntime:1.17", 20, "y = Gelu(x)", (20, 9)),
        ("onnxruntime:1.17.3", 23, "y = Gelu(x)", (20, 9)),
        ("onnxruntime:1.14", 20, "y = Gelu(x)", (18, 8)),
        ("onnxruntime:1.22", 22, "y = Gelu(x)", (22, 10)),
        ("onnxruntime:1.22", 22, "y = LpNormalization(x)", (21, 10)),
        ("onnxruntime", 22, "y = LpNormalization(x)", (22, 10)),
    ],
)
def test_the_versions_are_those_that_the_runtime_loads(target, opset, body, versions):
    model = sketch(ROWS, body, opset=opset)
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    result = optimize(model, target=target, verify=False)
    assert (result.model.opset_import[0].version, result.model.ir_version) == versions
    assert not result.report.warnings


def test_a_node_that_no_older_opset_has_is_named():
    model = parse("g (string[1] x) => (string[1] y) { [join] y = StringConcat(x, x) }", 20)
    with pytest.raises(GraphoptError, match="from opset 20 to 19: StringConcat at 'join'"):
        optimized(model, target="onnxruntime:1.16")


def test_without_a_target_no_runtime_is_lost():
    """OpenCV computes the spelled-out form rightly, but would take this Gelu for the exact one."""
    assert "Gelu" not in ops(optimized(sketch(ROWS, TANH_GELU, opset=20)))
    check_case(ROWS, TANH_GELU, "Gelu", {"opset": 20}, target="onnxruntime")
    never_loaded = sketch(ROWS, TANH_GELU + " z = Trilu(y)", outputs="z", opset=20)
    assert ops(optimized(never_loaded)) == ["Gelu", "Trilu"]
