"""`--opset`, up and down, across each kind of change."""

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, optimize
from tests.harness import assert_equivalent, ops, optimized, parse, sketch

X, IMAGE = "float[N,3,4] x", "float[1,2,4,5] x"
SCALES = "[1.0, 1.0, 0.6, 1.7]"


def converted(model, target, feeds=()):
    result = optimized(model, opset=target, passes=[])
    assert result.opset_import[0].version == target
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(model, result, feeds)
    return result


@pytest.mark.parametrize(
    ("source", "target", "inputs", "body"),
    [
        (11, 23, X, "y = Softmax(x)"),
        (11, 13, X, "y = LogSoftmax<axis=-1>(x)"),
        (13, 11, X, "y = Softmax<axis=1>(x)"),
        (9, 23, X, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
        (13, 9, X, "y = Slice(x, [1], [3], [-1])"),
        (9, 18, X, "y = Clip<min=0.5>(x)"),
        (13, 9, X, "y = Clip(x, 0.5, 1.0)"),
        (9, 18, X, "y = Pad<pads=[0,1,0,0,0,2], value=2.0>(x)"),
        (13, 9, X, "y = Pad(x, [0, 1, 0, 0, 0, 2], 2.0)"),
        (9, 18, X, "y, i = TopK<k=2>(x)"),
        (13, 9, X, "y, i = TopK(x, [2])"),
        (9, 18, X, "y = Dropout<ratio=0.3>(x)"),
        (13, 9, X, "y = Dropout(x, 0.3)"),
        (11, 18, X, "a = ReduceMean<axes=[1]>(x) y = Squeeze<axes=[1]>(a)"),
        (18, 9, X, "a = ReduceMean(x, [-2]) y = Squeeze(a, [-2])"),
        (11, 18, X, "a, y = Split<axis=2>(x)"),
        (18, 11, X, "a, y = Split<axis=1, num_outputs=2>(x)"),
        (18, 11, X, "y = Shape<start=1>(x)"),
        (18, 11, X, "y = Reshape<allowzero=1>(x, [-1, 2])"),
        (13, 9, "float[N,2] x", "y = Gemm(x, [[1.0], [2.0]])"),
        (9, 18, IMAGE, "y = Upsample(x, [1.0, 1.0, 1.5, 2.0])"),
        (10, 18, IMAGE, f"y = Resize(x, {SCALES})"),
        (10, 18, IMAGE, f'y = Resize<mode="linear">(x, {SCALES})'),
        (13, 11, IMAGE, f"y = Resize(x, , {SCALES})"),
        (9, 18, "float[2,2] x", "y = Scatter(x, [[1, 0]], [[5.0, 6.0]])"),
        (13, 16, IMAGE, "y = RoiAlign(x, [[0.0, 0.0, 3.0, 2.0]], [0])"),
        (16, 20, IMAGE + ", float[1,2,2,2] g", 'y = GridSample<mode="bicubic">(x, g)'),
        (20, 16, IMAGE + ", float[1,2,2,2] g", 'y = GridSample<mode="cubic">(x, g)'),
        (17, 20, "float[1,4,3,1] x", "y = DFT(x)"),
        (20, 17, "float[1,4,3,1] x", "y = DFT(x)"),
        (
            18,
            21,
            "float[2,4,3] x",
            "y = GroupNormalization<num_groups=2>(x, [1.0, 2.0], [3.0, 4.0])",
        ),
        (22, 17, IMAGE, "y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)"),
    ],
)
def test_the_answers_stay_the_same(source, target, inputs, body):
    converted(sketch(inputs, body, opset=source), target)


def test_subgraphs_and_functions_are_converted():
    model = parse("""<ir_version: 8, opset_import: ["" : 11, "local" : 1]>
        g (float[N,3,4] x, bool c) => (float[N,3,4] y) { y = If(c) <
            then_branch = t () => (float[N,3,4] a) { a = Softmax(x) },
            else_branch = e () => (float[N,3,4] b) { b = local.F(x) }> }
        <domain: "local", opset_import: ["" : 11]>
        F (a) => (b) { m = ReduceMean<axes=[1]>(a) b = Sub(a, m) }""")
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f")
    result = converted(model, 23, [{"x": x, "c": np.array(c)} for c in (True, False)])
    assert result.functions[0].opset_import[0].version == 23


@pytest.mark.parametrize(
    ("source", "target", "body", "named"),
    [
        (20, 17, "y = Gelu(x)", "Gelu at 'y'"),
        (19, 18, 'y = Pad<mode="wrap">(x, [0, 1, 0, 0, 0, 0])', "its mode came with opset 19"),
        (13, 9, "y = Slice(x, [0], [4], [2], [2])", "steps"),
        (18, 13, "a, y = Split<num_outputs=2>(x)", "may split unevenly"),
        (18, 99, "y = Neg(x)", "choose from"),
    ],
)
def test_what_cannot_be_converted_is_named(source, target, body, named):
    with pytest.raises(GraphoptError, match=named):
        optimize(sketch(X, body, opset=source), opset=target, verify=False)


def test_it_stops_where_onnxruntime_has_no_kernel():
    result = optimize(sketch(X, "y = RandomUniformLike(x)"), opset=23, verify=False)
    assert (result.model.opset_import[0].version, ops(result.model)) == (21, ["RandomUniformLike"])
    assert "RandomUniformLike" in result.report.warnings[0]
