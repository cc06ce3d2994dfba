"""`--opset`, up and down, across each kind of change."""

import numpy as np
import pytest

from graphopt import GraphoptError, optimize
from graphopt.ir.log import Log
from tests.harness import ops, optimized, parse, sketch
from tests.passes.opset.converting import converted

X, IMAGE = "float[N,3,4] x", "float[1,2,4,5] x"
SCALES = "[1.0, 1.0, 0.6, 1.7]"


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
        (18, 13, X, "y, b = Split<num_outputs=2>(x)"),
        (18, 13, "float[7] x", "a, b, y = Split<num_outputs=3>(x)"),
        (18, 9, X, "y = Pad(x, [1, 0, 2, 3], 2.0, [-1, 1])"),
        (19, 13, X, 'y = Pad<mode="wrap">(x, [1, 0, 2, 3], , [-1, 1])'),
        (18, 13, X, "y = ReduceSumSquare<noop_with_empty_axes=1>(x)"),
        (18, 11, X, "y = ReduceSum<noop_with_empty_axes=1>(x)"),
        (18, 13, X, "a = Concat<axis=0>([1], [2]) y = ReduceMean(x, a)"),
        (20, 13, "bool[N,3] x", "y = ReduceMin(x, [1])"),
        (23, 13, "int8[N] x", "y = DequantizeLinear<output_dtype=1>(x, 0.1)"),
        (21, 13, X, "y = QuantizeLinear<output_dtype=3>(x, 0.1)"),
        (18, 13, IMAGE, "y = Resize<axes=[3, 2]>(x, , [1.7, 0.6])"),
        (18, 11, IMAGE, 'y = Resize<axes=[-1], mode="linear">(x, , , [7])'),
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
        (26, 17, "y = CumProd(x, 1)", "CumProd at 'y'"),
        (20, 8, "y = Gelu(x)", "Gelu at 'y' .it needs Erf"),
        (19, 18, 'y = Pad<mode="wrap">(x, [0, 1, -1, 0, 0, 0])', "wraps and crops"),
        (13, 9, "y = Slice(x, [0], [4], [2], [2])", "steps"),
        (18, 11, "a, y = Split<num_outputs=2>(x)", "Split at 'a'"),
        (18, 99, "y = Neg(x)", "choose from"),
    ],
)
def test_what_cannot_be_converted_is_named(source, target, body, named):
    with pytest.raises(GraphoptError, match=named):
        optimize(sketch(X, body, opset=source), opset=target, verify=False)


@pytest.mark.parametrize(("reduction", "target"), [("mean", 28), ("max", 17), ("add", 9)])
def test_a_newer_reduction_is_refused(reduction, target):
    body = f'y = ScatterElements<reduction="{reduction}">(x, i, x)'
    model = parse(f"g (float[2] x, int64[2] i) => (float[2] y) {{ {body} }}", 29)
    with pytest.raises(GraphoptError, match=r"ScatterElements at 'y' \(its reduction came"):
        optimized(model, opset=target)


@pytest.mark.parametrize(
    ("source", "first", "op"), [(18, 18, "Softplus"), (14, 12, "Clip"), (18, 16, "LeakyRelu")]
)
def test_a_type_is_refused_below_its_kernel(source, first, op):
    model = sketch("double[3] x", f"y = {op}(x)", opset=source)
    with pytest.raises(GraphoptError, match=f"{op} at 'y'.*double below opset {first}"):
        optimized(model, opset=first - 1)
    converted(model, first)
    converted(sketch("float[3] x", f"y = {op}(x)", opset=source), first - 1)


def test_a_type_is_refused_below_its_kernel_in_a_function():
    model = parse("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (double[3] x) => (double[3] y) { y = local.f(x) }
        <domain: "local", opset_import: ["" : 18]> f (a) => (b) { b = Softplus(a) }""")
    with pytest.raises(GraphoptError, match="Softplus has no kernel for double"):
        optimized(model, opset=17)


@pytest.mark.parametrize("target", [13, 14])
@pytest.mark.parametrize("declared", ["N,2,M,K", "N,2,3,K"])
def test_a_softmax_of_several_axes_still_takes_empty_ones(declared, target):
    model = sketch(f"float[{declared}] x", "y = Softmax<axis=2>(x)", opset=11)
    shapes = [(2, 2, 3, 4), (2, 2, 3, 0), (0, 2, 3, 0), (0, 2, 3, 4)]
    shapes += [(2, 2, 0, 0), (2, 2, 0, 4)] * ("M" in declared)
    converted(model, target, [{"x": np.ones(shape, np.float32)} for shape in shapes], passes=None)


def test_it_goes_on_once_the_operator_without_a_kernel_is_gone():
    model = sketch("double[N] x", "r = LeakyRelu(x) y = Shape(r)", opset=17)
    result = optimize(model, opset=23, verify=False)
    assert (result.model.opset_import[0].version, ops(result.model)) == (23, ["Shape"])
    assert not result.report.warnings


def test_it_stops_where_a_type_loses_its_kernel():
    model = sketch("int64[3] x", "y = PRelu(x, x)", opset=16)
    assert optimized(model, opset=21).opset_import[0].version == 18


def test_it_stops_where_onnxruntime_has_no_kernel():
    result = optimize(sketch(X, "y = RandomUniformLike(x)"), opset=23, verify=False)
    assert (result.model.opset_import[0].version, ops(result.model)) == (21, ["RandomUniformLike"])
    assert "RandomUniformLike" in result.report.warnings[0]


@pytest.mark.parametrize(
    ("source", "asked", "reached", "body"),
    [(23, 25, 24, "y = Attention(x, x, x)"), (18, 28, 27, "y = ReduceLogSumExp(x)")],
)
def test_it_stops_where_a_definition_would_replace_the_kernel(source, asked, reached, body):
    result = optimize(sketch(IMAGE, body, opset=source), opset=asked, verify=False)
    assert result.model.opset_import[0].version == reached
    assert f"opset {reached}, not {asked}" in result.report.warnings[0]


@pytest.mark.parametrize(("opset", "fused"), [(24, True), (25, False)])
def test_attention_is_fused_only_where_it_has_a_kernel(opset, fused):
    body = "k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, k) w = Softmax(s) y = MatMul(w, x)"
    assert ("Attention" in ops(optimized(sketch(IMAGE, body), opset=opset))) == fused


@pytest.mark.parametrize(("source", "target"), [(18, 19), (19, 18)])
@pytest.mark.parametrize("pads", ["[0,0,0,0]", "[0,0,1,0]"])
def test_a_window_larger_than_its_input_keeps_its_divisor(source, target, pads):
    pool = f"AveragePool<kernel_shape=[3,2], strides=[3,2], pads={pads}, count_include_pad=1>"
    model = parse(f"g (float[1,1,H,W] x) => (float[1,1,A,B] y) {{ y = {pool}(x) }}", source)
    sizes = (1, 1), (2, 5), (7, 1), (6, 4)
    converted(model, target, [{"x": np.ones((1, 1, *size), "f")} for size in sizes])


@pytest.mark.parametrize("shape", [[2, 0, 3], [0, 0, 3], [3, 0, 0], [0, 0, 0], [5, 1, 0]])
def test_a_size_of_0_stays_one(shape):
    text = "g (float[A,B] x, int64[3] s) => (float[C,D,E] y) { y = Reshape<allowzero=1>(x, s) }"
    feeds = [((0, 4), shape), ((3, 0), shape), ((3, 4), [2, -1, 3])]
    converted(parse(text), 13, [{"x": np.ones(x, "f"), "s": np.array(s)} for x, s in feeds])
    fixed = sketch("float[0,4] x", f"y = Reshape<allowzero=1>(x, {shape})")
    converted(fixed, 13)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("grid", ["half_pixel", "asymmetric", "align_corners"])
def test_an_aspect_ratio_is_kept(policy, mode, grid):
    modes = f'mode="{mode}", coordinate_transformation_mode="{grid}"'
    body = f'y = Resize<axes=[2,3], keep_aspect_ratio_policy="{policy}", {modes}>(x, , , [7, 8])'
    rng, sizes = np.random.default_rng(0), [(3, 5), (5, 3), (20, 13), (9, 31), (7, 8), (7, 2)]
    feeds = [{"x": rng.normal(size=(1, 2, *size)).astype("f")} for size in sizes]
    converted(sketch("float[1,2,H,W] x", body), 13, feeds)


@pytest.mark.parametrize(("source", "target"), [(11, 23), (23, 9)])
def test_a_step_that_changes_nothing_logs_nothing(source, target):
    body = """a = ReduceMean(x) b = Squeeze(a) c = Clip(b) d = Dropout(c) e = Add(x, d)
        f = Softmax<axis=2>(e) y = AveragePool<kernel_shape=[2], strides=[2]>(f)"""
    log = Log()
    optimized(sketch(X, body, opset=source), log, opset=target, passes=[])
    assert [edit.rule for edit in log.edits] == ["set_opset", "set_ir_version"]
