import numpy as np
import onnx
import pytest

from graphopt.errors import GraphoptError
from graphopt.ir.log import Log
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.variable_format import infer_formats
from graphopt.sources import read_model
from tests.harness import (
    assert_same_outputs,
    check_rewrite,
    check_unchanged,
    make_feeds,
    ops,
    optimized,
    parse,
    run,
    sketch,
)

ALONE = {"passes": ["variable-format"]}
TO_LAST = "Transpose<perm = [0, 2, 3, 1]>"
TO_FIRST = "Transpose<perm = [0, 3, 1, 2]>"


def sandwich(body, opset=18, inputs="", result="float", **weights):
    """`body` makes `b` from `a`, channels last, between two Transposes that would cancel."""
    graph = f"""g (float[N,3,4,5] x {inputs}) => ({result}[?,?,?,?] y) {{
        a = {TO_LAST}(x)
        {body}
        y = {TO_FIRST}(b) }}"""
    return parse(graph, opset, **weights)


def ints(*numbers):
    return np.int64(numbers)


@pytest.mark.parametrize(
    ("body", "expected", "opset", "weights"),
    [
        ("b = Relu(a)", "y = Relu(x)", 18, {}),
        ("b = Add(a, c)", "y = Add(x, float[3,1,1])", 18, {"c": (3,)}),
        ("b = Sub(c, a)", "y = Sub(float[1,5], x)", 18, {"c": (5, 1)}),
        ("b = PRelu(a, c)", "y = PRelu(x, float[3,1,1])", 18, {"c": (3,)}),
        ("b = Clip(a, , c)", "y = Clip(x, , 1.012)", 18, {"c": ()}),
        (
            "m = Greater(a, c) b = Where(m, a, c)",
            "t1 = float[3,4,1]  y = Where(Greater(x, t1), x, t1)",
            18,
            {"c": (4, 1, 3)},
        ),
        (
            "m = ReduceMean(a, c) b = Mul(a, m)",
            "y = Mul(x, ReduceMean(x, [2, 3]))",
            18,
            {"c": ints(1, 2)},
        ),
        ("b = ReduceMax<axes = [-1]>(a)", "y = ReduceMax<axes=[-3]>(x)", 13, {}),
        ("b = ReduceSum(a)", "y = ReduceSum(x, [0, 2, 3, 1])", 13, {}),
        (
            "i = ArgMax<axis = 3>(a) b = Cast<to = 1>(i)",
            "y = Cast<to=1>(ArgMax<axis=1>(x))",
            18,
            {},
        ),
        (
            "b = Concat<axis = -1>(a, c, a)",
            "y = Concat<axis=-3>(x, float[2,1,4,5], x)",
            18,
            {"c": (2, 4, 5, 1)},
        ),
        (
            "p, q = Split<axis = 3>(a, c) b = Mul(p, q)",
            "t1, t2 = Split<axis=1>(x, [1, 2])  y = Mul(t1, t2)",
            18,
            {"c": ints(1, 2)},
        ),
        (
            "p, q = Split<axis = 1>(a) b = Mul(p, q)",
            "t1, t2 = Split<axis=2>(x)  y = Mul(t1, t2)",
            11,
            {},
        ),
        (
            "b = Pad(a, c)",
            "y = Pad(x, [0, 2, 1, 0, 0, 0, 0, 3])",
            18,
            {"c": ints(0, 1, 0, 2, 0, 0, 3, 0)},
        ),
        (
            'b = Pad<mode = "reflect">(a, c, , d)',
            'y = Pad<mode="reflect">(x, [1, 2], , [-1])',
            18,
            {"c": ints(1, 2), "d": ints(-2)},
        ),
        (
            "b = Pad<pads = [0, 1, 0, 2, 0, 0, 3, 0]>(a)",
            "y = Pad<pads=[0,2,1,0,0,0,0,3]>(x)",
            10,
            {},
        ),
        (
            "b = Slice(a, c, d)",
            "y = Slice(x, [0, 1], [9, 3], [0, 2])",
            18,
            {"c": np.int32([0, 1]), "d": np.int32([9, 3])},
        ),
        (
            "b = Slice(a, c, d, c, c)",
            "y = Slice(x, [-1], [-9], [-3], [-1])",
            18,
            {"c": ints(-1), "d": ints(-9)},
        ),
        (
            "b = Slice<starts = [1], ends = [3], axes = [2]>(a)",
            "y = Slice<axes=[3], ends=[3], starts=[1]>(x)",
            9,
            {},
        ),
        ("b = Softmax(a)", "y = Softmax<axis=-3>(x)", 13, {}),
        ("b = LogSoftmax<axis = 1>(a)", "y = LogSoftmax<axis=2>(x)", 13, {}),
        (
            "b = Resize(a, , c)",
            "y = Resize(x, , [1.0, 1.0, 2.0, 3.0])",
            18,
            {"c": np.float32([1, 2, 3, 1])},
        ),
        (
            'b = Resize<mode = "linear">(a, , c)',
            'y = Resize<mode="linear">(x, , [1.0, 1.0, 2.0, 1.5])',
            18,
            {"c": np.float32([1, 2, 1.5, 1])},
        ),
        (
            "b = Resize<axes = [1, 2]>(a, , , c)",
            "y = Resize<axes=[2,3]>(x, , , [6, 7])",
            18,
            {"c": ints(6, 7)},
        ),
        (
            "b = Resize(a, c)",
            "y = Resize(x, [1.0, 1.0, 2.0, 2.0])",
            10,
            {"c": np.float32([1, 2, 2, 1])},
        ),
        ("b = Tile(a, c)", "y = Tile(x, [1, 3, 2, 1])", 18, {"c": ints(1, 2, 1, 3)}),
        ("b = Gather<axis = 3>(a, c)", "y = Gather<axis=1>(x, [2, 0])", 18, {"c": ints(2, 0)}),
        (
            "q = QuantizeLinear(a, c) b = DequantizeLinear(q, c)",
            "y = DequantizeLinear(QuantizeLinear(x, 1.012), 1.012)",
            18,
            {"c": ()},
        ),
        (
            "q = QuantizeLinear<axis = 3>(a, c, z) b = DequantizeLinear<axis = 3>(q, c, z)",
            """t1 = float[3]
        y = DequantizeLinear<axis=1>(QuantizeLinear<axis=1>(x, t1, [1, 2, 3]), t1, [1, 2, 3])""",
            18,
            {"c": (3,), "z": np.int8([1, 2, 3])},
        ),
    ],
)
def test_transposes_cancel_across(body, expected, opset, weights):
    model = sandwich(body, opset, **weights)
    feeds = [make_feeds(model)] if "Concat" in body else ()
    check_rewrite(model, expected, feeds, **ALONE)


@pytest.mark.parametrize(
    ("body", "opset", "weights"),
    [
        ("b = Softmax<axis = 3>(a)", 11, {}),  # it works on all later axes too
        ("b = Gather<axis = 2>(a, c)", 18, {"c": ints(4, 3, 2, 1, 0)}),  # slow on the last axis
        ("b = MatMul(a, c)", 18, {"c": (3, 3)}),
        ("b = LayerNormalization(a, c)", 18, {"c": (3,)}),
        (
            "m = ReduceMean(a, c) d = Sub(a, m) s = Mul(d, d) v = ReduceMean(s, c) "
            "r = Sqrt(v) b = Div(d, r)",
            18,
            {"c": ints(-1)},
        ),
    ],
)
def test_transposes_stay_around(body, opset, weights):
    check_unchanged(sandwich(body, opset, **weights), **ALONE)


def test_axes_that_are_not_constant_fix_the_layout():
    model = sandwich("b = ReduceSum(a, axes)", inputs=", int64[1] axes")
    check_unchanged(model, [{**make_feeds(model), "axes": ints(2)}], **ALONE)


def test_pads_that_are_not_constant_are_reordered():
    model = sandwich("b = Pad(a, pads)", inputs=", int64[8] pads")
    feeds = {**make_feeds(model), "pads": ints(0, 1, 2, 3, 1, 0, 0, 2)}
    check_rewrite(model, "y = Pad(x, Gather(pads, [0, 3, 1, 2, 4, 7, 5, 6]))", [feeds], **ALONE)


def test_an_interpolating_resize_keeps_its_spatial_axes():
    text = f"""g (float[N,4,5,3] x) => (float[?,?,?,?] y) {{
        a = {TO_FIRST}(x)  b = Resize<mode = "cubic">(a, , c)  y = {TO_LAST}(b) }}"""
    check_unchanged(parse(text, c=np.float32([1, 1, 0.5, 0.5])), **ALONE)


def test_a_shape_is_read_without_the_transpose():
    body = "s = Shape(a) z = ConstantOfShape(s) t = ReduceSum<keepdims = 0>(z) b = Add(a, t)"
    check_rewrite(
        sandwich(body),
        "y = Add(x, ReduceSum<keepdims=0>(ConstantOfShape(Gather(Shape(x), [0, 2, 3, 1]))))",
        **ALONE,
    )


def test_a_transpose_moves_to_the_smaller_tensor():
    text = f"""g (float[N,3,4,5] x) => (float[?,?,?,?] y) {{
        a = {TO_LAST}(x)  y = Slice(a, c, d, c) }}"""
    check_rewrite(
        parse(text, c=ints(1), d=ints(3)),
        "y = Transpose<perm=[0,2,3,1]>(Slice(x, [1], [3], [2]))",
        **ALONE,
    )


def test_a_transpose_does_not_move_to_a_larger_tensor():
    text = f"g (float[N,3,4,5] x) => (float[?,?,?,?] y) {{ a = {TO_LAST}(x)  y = Tile(a, c) }}"
    assert ops(check_unchanged(parse(text, c=ints(1, 2, 2, 1)), **ALONE))[0] == "Transpose"


def test_one_transpose_does_not_become_two():
    check_unchanged(
        f"""g (float[N,3,4,5] x, float[N,4,5,3] z) => (float[?,?,?,?] y, float[?,?,?,?] w) {{
            a = {TO_LAST}(x)  y = Add(a, z)  w = Relu(a) }}""",
        **ALONE,
    )


def test_a_long_region_is_crossed():
    body = " ".join(f"a{i + 1} = Tanh(a{i})" for i in range(300))
    model = sandwich(f"a0 = Neg(a) {body} b = Neg(a300)")
    assert "Transpose" not in ops(optimized(model, **ALONE))


def test_a_transpose_of_axes_of_size_one_is_a_reshape():
    graph = "g (float[N,{}] x) => (float[?,?,?,?] y) {{ y = {}(x) }}"
    check_rewrite(graph.format("1,4,5", TO_LAST), "y = Reshape(x, [0, 4, 5, 1])", **ALONE)
    check_unchanged(graph.format("1,H,W", TO_LAST), **ALONE)


def test_transposes_cancel_across_squeezes():
    text = f"""g (float[N,3,1,W] x) => (float[?,?,?,?] y) {{
        a = {TO_LAST}(x)  s = Squeeze(a, c)  r = Add(s, bias)  b = Unsqueeze(r, c)
        y = {TO_FIRST}(b) }}"""
    check_rewrite(parse(text, c=ints(1), bias=(3,)), "y = Add(x, float[3,1,1])", **ALONE)


def test_a_value_in_another_layout_has_another_name():
    after = optimized(sandwich("r = Relu(a) b = Neg(r)"), **ALONE)
    assert {name for node in after.graph.node for name in node.output}.isdisjoint({"a", "r", "b"})


def test_a_large_shared_weight_is_not_stored_twice():
    text = """g (float[20,30] x) => (float[20,30] y, float[30,20] z) {
        a = Transpose(x)  b = Add(a, w)  y = Transpose(b)  z = Relu(w) }"""
    after = optimized(parse(text, w=(30, 20)), **ALONE)
    assert [tensor.name for tensor in after.graph.initializer] == ["w"]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("y = MatMul(x, k)", "y = MatMul(x, float[20,30])"),
        (
            "a = MatMul(x, k) y = MatMul(a, w)",
            "t1 = float[30,20]  y = MatMul(MatMul(x, Transpose(t1)), t1)",
        ),
    ],
    ids=["alone", "shared"],
)
def test_a_weight_is_stored_transposed_unless_it_is_shared(use, expected):
    text = f"g (float[N,20] x) => (float[?,?] y) {{ k = Transpose(w) {use} }}"
    check_rewrite(parse(text, w=(30, 20)), expected, **ALONE)


def test_a_quantized_weight_is_stored_as_its_user_wants_it():
    text = """g (float[N,2,4,4] x) => (float[?,?,?,?] y) {
        f = DequantizeLinear<axis = 3>(w, s)  k = Transpose<perm = [3, 2, 0, 1]>(f)
        y = Conv(x, k) }"""
    weight = np.arange(54, dtype=np.int8).reshape(3, 3, 2, 3)
    check_rewrite(
        parse(text, w=weight, s=(3,)),
        "y = Conv(x, DequantizeLinear<axis=0>(int8[3,2,3,3], float[3]))",
        **ALONE,
    )


def test_a_quantized_operator_keeps_its_neighbours():
    text = f"""g (uint8[N,3,4,5] x) => (uint8[?,?,?,?] y) {{
        a = {TO_LAST}(x)  f = DequantizeLinear(a, s)  r = ReduceMean(f, c)
        y = QuantizeLinear(r, s) }}"""
    model = parse(text, s=(), c=ints(1))
    after = optimized(model, **ALONE)
    assert ops(after) == ["DequantizeLinear", "ReduceMean", "QuantizeLinear", "Transpose"]


def test_a_bias_moves_next_to_its_conv():
    text = f"""g (float[N,2,4,4] x) => (float[?,?,?,?] y) {{
        c = Conv(x, w)  a = {TO_LAST}(c)  y = Add(a, bias) }}"""
    check_rewrite(
        parse(text, w=(3, 2, 1, 1), bias=(3,)),
        "y = Transpose<perm=[0,2,3,1]>(Add(Conv(x, float[3,2,1,1]), float[3,1,1]))",
        **ALONE,
    )


@pytest.mark.parametrize(("dense", "shape"), [("MatMul", (60, 2)), ("Gemm<transB = 1>", (2, 60))])
def test_a_dense_layer_absorbs_the_transpose_before_its_flatten(dense, shape):
    text = f"""g (float[N,3,4,5] x) => (float[N,2] y) {{
        a = {TO_LAST}(x)  f = Flatten(a)  y = {dense}(f, w) }}"""
    check_rewrite(parse(text, w=shape), f"y = {dense}(Flatten(x), float{list(shape)})", **ALONE)


def test_a_dense_layer_does_not_absorb_a_transpose_of_the_batch():
    text = """g (float[3,3,4] x) => (float[3,2] y) {
        a = Transpose<perm = [1, 0, 2]>(x)  f = Flatten(a)  y = MatMul(f, w) }"""
    check_unchanged(parse(text, w=(12, 2)), **ALONE)


def test_the_keys_of_attention_keep_their_transpose():
    text = """g (float[N,2,6,4] q, float[N,6,2,4] k) => (float[?,?,?,?] y) {
        heads = Transpose<perm = [0, 2, 1, 3]>(k)  turned = Mul(heads, cos)
        keys = Transpose<perm = [0, 1, 3, 2]>(turned)  s = MatMul(q, keys)  y = Softmax(s) }"""
    check_unchanged(parse(text, cos=(6, 4)), **ALONE)


def test_keys_whose_heads_are_joined_to_the_batch_keep_their_transpose():
    text = """g (float[2,6,4] q, float[6,2,4] k) => (float[?,?,?] y) {
        heads = Transpose<perm = [1, 0, 2]>(k)  turned = Mul(heads, cos)
        keys = Transpose<perm = [0, 2, 1]>(turned)  y = MatMul(q, keys) }"""
    check_unchanged(parse(text, cos=(6, 4)), **ALONE)


def test_transposes_cancel_inside_a_branch():
    text = f"""g (bool flag, float[N,3,4,5] x) => (float[?,?,?,?] y) {{
        outer = {TO_LAST}(x)
        y = If(flag) <
          then_branch = t () => (float[?,?,?,?] p) {{
            a = {TO_LAST}(x)  b = Add(a, c)  p = {TO_FIRST}(b) }},
          else_branch = e () => (float[?,?,?,?] q) {{ q = Neg(outer) }}> }}"""
    model = parse(text, c=(3,))
    feeds = [{**make_feeds(model), "flag": np.array(flag)} for flag in (True, False)]
    check_rewrite(
        model,
        """t1 = Transpose<perm=[0,2,3,1]>(x)
        y = If<else_branch={Neg(t1)}, then_branch={Add(x, float[3,1,1])}>(flag)""",
        feeds,
        **ALONE,
    )


CHANNELS_LAST = f"""g (float[N,H,5,2] x) => (float[N,H,5,3] y) {{
    a = {TO_FIRST}(x)  k = Transpose<perm = [3, 2, 0, 1]>(w)  c = Conv(a, k)
    b = {TO_LAST}(c)  y = Relu(b) }}"""
FLIP = ("NHWC", "NCHW")


def declared(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def formats(proto):
    model = read_model(proto)
    Rewriter(model).refresh()
    return {value.name: tuple(found) for value, found in infer_formats(model).items()}


@pytest.mark.parametrize(("passes", "left"), [(None, 0), ([], 5)])
def test_the_interface_changes_its_layout(passes, left):
    before = parse(CHANNELS_LAST, w=(1, 1, 2, 3))
    after = optimized(before, input_layouts={"x": FLIP}, output_layouts={"y": FLIP}, passes=passes)
    onnx.checker.check_model(after, full_check=True)
    assert ops(after).count("Transpose") == left
    assert declared(after.graph.input[0]) == ["N", 2, "H", 5]
    assert declared(after.graph.output[0]) == ["N", 3, "H", 5]
    x = make_feeds(before)["x"]
    want = run(before, {"x": x})["y"].transpose(0, 3, 1, 2)
    assert_same_outputs({"y": want}, run(after, {"x": x.transpose(0, 3, 1, 2).copy()}))
    assert formats(after)["x"] == formats(after)["y"] == FLIP


def test_the_default_of_an_input_follows_its_layout():
    before = parse("g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }", x=(2, 3))
    after = optimized(before, input_layouts={"x": ("NC", "CN")})
    assert_same_outputs(run(before, {}), run(after, {}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_layouts": {"z": FLIP}}, "no input 'z'; the inputs are x"),
        ({"output_layouts": {"x": FLIP}}, "no output 'x'"),
        ({"input_layouts": {"x": ("NWC", "NCW")}}, "has rank 4"),
        ({"input_layouts": {"x": ("NHWC", "NCHD")}}, "same letters"),
        ({"input_layouts": {"x": ("NHHC", "NCHH")}}, "each once"),
    ],
)
def test_a_wrong_layout_is_an_error(options, message):
    with pytest.raises(GraphoptError, match=message):
        optimized(parse(CHANNELS_LAST, w=(1, 1, 2, 3)), **options)


def test_formats_spread_from_the_operators_that_fix_one():
    found = {name: now for name, (_, now) in formats(parse(CHANNELS_LAST, w=(1, 1, 2, 3))).items()}
    assert found == {
        **dict.fromkeys("xby", "NHWC"),
        **dict.fromkeys("ac", "NCHW"),
        "w": "HWIO",
        "k": "OIHW",
    }


def test_formats_of_other_ranks_and_of_matrices():
    text = """g (float[N,2,7] x) => (float[?,?,?] y) {
        c = ConvTranspose(x, w)  a = Transpose<perm = [0, 2, 1]>(c)
        t = Transpose(m)  y = MatMul(a, t) }"""
    found = formats(parse(text, w=(2, 3, 1), m=(4, 3)))
    assert [found[name][1] for name in "xwamt"] == ["NCW", "IOW", "NWC", "OI", "IO"]


def test_an_operand_of_one_element_is_priced_alike_before_and_after_a_move():
    inputs = "float[N,8,1] x, bool[1] c, int64[3] i, int64[2] j"
    body = """t = Reshape(x, [1,-1,8]) n = Neg(t) a = Add(t, b) w = Where(c, a, n)
        g = Gather<axis=1>(w, i) h = Gather<axis=2>(g, j) y = Sub(d, h)"""
    again = Log()
    optimized(optimized(sketch(inputs, body, b=(1, 1, 8), d=(1, 1, 2))), again)
    assert not again.edits
