"""Results that onnx's shape inference, or onnxruntime's own rewrites, could get wrong."""

import numpy as np
import pytest

from tests.graph_text import assert_text
from tests.harness import cases, check_case, optimized, ort, run, untyped_sketch


@cases(
    (
        "float[1,3] a, float[3,3] b",
        'e = Einsum<equation="ij,ij->i">(a, b) t = Concat<axis=0>([-1], [3]) y = Reshape(e, t)',
        'y = Reshape(Einsum<equation="j,ij->i">(Squeeze(a, [0]), b), [-1, 3])',
    ),
    (
        "float[1,3] a, float[2,1] b",
        'y = Einsum<equation="ij,ij->ij">(a, b)',
        'y = Einsum<equation="j,ij->ij">(Squeeze(a, [0]), b)',
    ),
    (
        "float[1,4,3] a, float[2,4,3] b",
        'y = Einsum<equation="...j,...j">(a, b)',
        'y = Einsum<equation="aj,baj->ba">(Squeeze(a, [0]), b)',
    ),
    ("float[3,3] a, float[1,3] b", 'y = Einsum<equation="ij,ij->i">(a, b)'),
    ("float[1,3] a, float[1,3] b", 'y = Einsum<equation="ij,ij->i">(a, b)'),
    ("float[3,1] a, float[3,3] b", 'y = Einsum<equation="ij,ij->i">(a, b)'),
)
def test_the_first_operand_of_an_einsum_shows_the_true_sizes(case):
    check_case(*case, skip=("save-work",))


SIZES = "s = Shape(z) four = Gather(s, [0]) k = Gather(s, [1])"


@pytest.mark.parametrize(
    ("x", "body"),
    [
        ("float[N,M] x", "t = Concat<axis=0>([0], four, k)"),
        ("float[0,M] x", "r = Shape(x) n = Gather(r, [0]) t = Concat<axis=0>(n, four, k)"),
        ("float[N,M] x", "d = Sub(k, k) u = Add(d, [4]) t = Concat<axis=0>([0], u, k)"),
    ],
)
def test_a_target_is_not_left_with_one_size_to_guess_beside_an_empty_one(x, body):
    text = f"{SIZES} {body} y = Reshape(x, t)"
    model = untyped_sketch(f"{x}, float[4,K] z", text)
    feeds = {"x": np.zeros((0, 8), np.float32), "z": np.zeros((4, 2), np.float32)}
    for each in (model, optimized(model)):
        assert run(ort.InferenceSession(each.SerializeToString()), feeds)["y"].shape == (0, 4, 2)


def test_a_target_is_folded_where_no_size_beside_it_is_empty():
    body = "s = Shape(z) f = Gather(s, [0]) k = Gather(s, [1]) t = Concat<axis=0>([0], f, k)"
    result = optimized(untyped_sketch("float[3,M] x, float[4,K] z", body + " y = Reshape(x, t)"))
    assert_text(result, "y = Reshape(x, [3, 4, -1])")


@cases(
    ("float[1,N] x", "e = Expand(x, [0,1]) y = Tanh(e)", "y = Tanh(Slice(x, [0], [0], [0]))"),
    ("float[3,1] x", "y = Expand(x, [0])", "y = Slice(x, [0], [0], [1])"),
    ("float[1,1] x", "y = Expand(x, [0,3])"),
    ("float[3] x", "y = Expand(x, [0,1])"),
)
def test_an_expand_that_only_empties_is_a_slice(case):
    check_case(*case)
