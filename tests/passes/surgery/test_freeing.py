"""A name in `--input-shape` frees a fixed size. The passes run unverified here."""

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError
from tests.graph_text import assert_text
from tests.harness import assert_same_outputs, make_feeds, optimized, run, sketch

ONES = np.ones((2, 1, 6), np.float32)
RECURRENT = {"W": (1, 4, 6), "R": (1, 4, 4), "H": (1, 1, 4)}


def freed(model, **options):
    sizes = {v.name: [d.dim_param or d.dim_value for d in dims(v)] for v in model.graph.input}
    return optimized(model, input_shapes={n: ["N", *s[1:]] for n, s in sizes.items()}, **options)


def dims(value):
    return value.type.tensor_type.shape.dim


def test_a_reshape_gets_an_open_batch():
    model = onnx.shape_inference.infer_shapes(
        sketch("float[1,2,3] x", "a = Reshape(x, [1, -1]) y = Tanh(a)")
    )
    result = freed(model, passes=())
    assert_text(result, "y = Tanh(Reshape(x, [-1, 6]))")
    assert [d.dim_param or d.dim_value for d in dims(result.graph.output[0])] == ["N", 6]
    onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize(
    ("inputs", "body", "weights"),
    [
        ("float[1,4,6] x", "a = Reshape(x, [4, 6]) b = Gemm(a, W) y = Reshape(b, [1, 4, 6])",
         {"W": (6, 6)}),
        ("float[1,4,6] x", "a = Squeeze(x) b = Softmax(a) y = Unsqueeze(b, [0])", {}),
        ("float[1,4,6] x", "t = Transpose(x) y = Reshape(t, [1, 24])", {}),
        ("float[1,4,6] x",
         "t = Reshape(x, [4, 1, 6]) s = Softmax<axis = 0>(t) y = Flatten<axis = 0>(s)", {}),
        ("float[1,4,6] x", "y = Flatten<axis = 0>(x)", {}),
        ("float[1,4,6] x", "y = Concat<axis = 1>(T, x)", {"T": (1, 1, 6)}),
        ("float[2,4,6] x", "y = Concat<axis = 1>(T, x)", {"T": ONES}),
        ("float[2,4,6] x", "a = Reshape(x, [8, 6]) y = Tanh(a)", {}),
        ("float[1,6] x", "y = Slice(x, [0, 1], [1, 4])", {}),
        ("float[2,1,3] x", "y = Expand(x, [2, 4, 3])", {}),
        ("float[1,S,6] x", "y = Reshape(x, [1, -1, 2, 3])", {}),
        ("float[1,S,6] x", "s = Shape(x) a = Reshape(x, [-1, 6]) b = Softmax(a) y = Reshape(b, s)",
         {}),
        ("float[1,6] x", "s = Shape(x) z = ConstantOfShape(s) y = Concat<axis = 1>(z, x)", {}),
        ("float[1,2,2,2] x", 'y = Resize(x, "", "", [1, 2, 4, 4])', {}),
        ("float[1,6] x, float[1,6] m", 'y = Einsum<equation = "bi,bj->bij">(x, m)', {}),
        ("float[1,6] x", 'y = Einsum<equation = "bi,bki->bk">(x, T)', {"T": (1, 3, 6)}),
        ("float[2,6] x", 'y = Einsum<equation = "bki,bi->bk">(T, x)', {"T": ONES}),
        ("float[2,6] x", 'y = Einsum<equation = "bi,bki->bk">(x, T)', {"T": (1, 3, 6)}),
        ("float[1,6] x", 'y = Einsum<equation = "...i,...ki">(x, T)', {"T": (1, 3, 6)}),
        ("float[1,6] x", 'y = Einsum<equation = "bi,ik">(x, T)', {"T": (6, 3)}),
        ("float[1,3,6] x", "y = GatherND<batch_dims = 1>(x, I)", {"I": np.array([[[2], [0]]])}),
        ("float[1,2] x", "y = ScatterElements<axis = 1>(T, I, x)",
         {"T": (1, 4), "I": np.array([[3, 1]])}),
        ("float[1,2,3,4] x", "y = Attention(x, K, V, M)",
         {"K": (1, 2, 5, 4), "V": (1, 2, 5, 4), "M": (3, 5), "opset": 23}),
        ("float[1,2,5,4] x", "y = Attention(Q, x, x, M)",
         {"Q": (1, 2, 3, 4), "M": (1, 1, 3, 5), "opset": 23}),
        ("float[1,4] x",
         """s = Unsqueeze(x, [0]) a, h = RNN<hidden_size = 4>(X, W, R, "", "", s)
         y = Squeeze(h, [0])""",
         {"X": (3, 1, 6), "W": (1, 4, 6), "R": (1, 4, 4)}),
        ("float[1,2,4,4] x", "y = LpPool<kernel_shape = [2, 2]>(x)", {}),
        ("float[1,6] x", "c = CastLike(C, x) y = Add(x, c)", {"C": (6,)}),
        ("int64[1,3] x", "a = Gather(E, x) y = ReduceMean<keepdims = 0>(a, [1])", {"E": (2, 4)}),
        (
            "float[1,3,6] x",
            """t = Transpose<perm = [1, 0, 2]>(x) a, h = RNN<hidden_size = 4>(t, W, R, "", "", H)
            y = Squeeze(h, [0])""",
            RECURRENT,
        ),
        (
            "float[1,3,6] x",
            """t = Transpose<perm = [1, 0, 2]>(x) a = Reshape(t, [3, 2, 3])
            heads = Transpose<perm = [1, 0, 2]>(a) b = Add(heads, B)
            c = Transpose<perm = [1, 0, 2]>(b)
            d = Reshape(c, [3, 6]) e = Gemm(d, W) f = Reshape(e, [3, 1, 6])
            y = Transpose<perm = [1, 0, 2]>(f)""",
            {"B": (2, 3, 3), "W": (6, 6)},
        ),
    ],
)  # fmt: skip
def test_each_row_gets_what_the_original_gave_it(inputs, body, weights):
    model = sketch(inputs, body, **weights)
    first, result = make_feeds(model), freed(model)
    pieces = [
        first,
        {name: np.flip(feed) * (-1) ** (feed.dtype.kind == "f") for name, feed in first.items()},
    ]
    want = np.concatenate([run(model, piece)["y"] for piece in pieces])
    both = {name: np.concatenate([piece[name] for piece in pieces]) for name in first}
    assert_same_outputs({"y": want}, run(result, both))
    one = run(result, {name: feed[:1] for name, feed in both.items()})
    assert_same_outputs({"y": want[: len(want) // len(both["x"])]}, one)


@pytest.mark.parametrize(
    ("inputs", "body", "weights"),
    [
        ("float[1,6] x", "[culprit] m = ReduceMean(x) y = Sub(x, m)", {}),
        ("float[1,6] x", "[culprit] y = Softmax<axis = 0>(x)", {}),
        ("float[2,6] x", "[culprit] y = Slice(x, [0], [1], [0])", {}),
        ("float[1,6] x", "[culprit] y = Concat<axis = 0>(x, x)", {}),
        ("float[1,6] x", "[culprit] y = Add(x, C)", {"C": (4, 6)}),
        ("float[2,6] x", "[culprit] y = Add(x, C)", {"C": (2, 6)}),
        ("float[1,6] x", "t = Transpose(x) [culprit] y = MatMul(t, x)", {}),
        ("float[1,6] x", "t = Transpose(x) [culprit] y = MatMul(x, t)", {}),
        ("float[1,6] x", '[culprit] y = Einsum<equation = "bi,bki->k">(x, T)', {"T": (1, 3, 6)}),
        ("float[1,6] x", '[culprit] y = Einsum<equation = "bi,bki->bk">(x, T)', {"T": (2, 3, 6)}),
        ("float[2,6] x", '[culprit] y = Einsum<equation = "bi,bki->bk">(x, T)', {"T": (2, 3, 6)}),
        ("float[1,6] x", '[culprit] y = Einsum<equation = "bi,ci->bc">(x, x)', {}),
        ("float[1,3,6] x", "[culprit] y = GatherND(x, I)", {"I": np.array([[[0], [0]]])}),
        ("float[1,6] x", "s = Shape(x) [culprit] y = ConstantOfShape(s)", {}),
        ("float[1,1,6] x", "[culprit] y = RNN<hidden_size = 4>(x, W, R)", RECURRENT),
        ("float[1,4,6] x", "t = Transpose(x) [culprit] r = Reshape(t, [24]) y = Neg(r)", {}),
    ],
)  # fmt: skip
def test_the_node_that_mixes_rows_is_named(inputs, body, weights):
    model = sketch(inputs, body.replace("[culprit] ", ""), **weights)
    culprit = body.partition("[culprit] ")[2][0]
    with pytest.raises(GraphoptError, match=f"axis 0 of the input 'x' can't .* node '{culprit}'"):
        freed(model)


def test_the_sides_of_an_image_are_freed():
    model = sketch("float[1,2,4,4] x", "a = Conv(x, W) y = Reshape(a, [1, 3, -1])", W=(3, 2, 1, 1))
    result = optimized(model, input_shapes={"x": [1, 2, "H", "W"]})
    assert run(result, {"x": np.ones((1, 2, 5, 7), np.float32)})["y"].shape == (1, 3, 35)


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, [1, 32])",
        "y = Reshape(x, [1, -1, 4, 4])",
        'y = Resize(x, "", "", [1, 2, 8, 8])',
    ],
)
def test_a_node_that_is_made_for_one_length_is_named(body):
    with pytest.raises(GraphoptError, match=r"axis 2 .* the node 'y' .* is made for the size 4"):
        optimized(sketch("float[1,2,4,4] x", body), input_shapes={"x": [1, 2, "H", 4]})
