"""A fused attention is right in each version of onnxruntime that may load it."""

import numpy as np
import pytest

from graphopt import check, optimize
from tests.harness import assert_equivalent, make_feeds, ops, optimized, sketch
from tests.passes.fuse.test_attention import attention


def grouped(groups, masks, opset):
    inputs = f"float[1,4,3,8] q, float[1,{groups},5,8] a, float[1,{groups},5,8] b"
    body = ""
    for given, name in ("ak", "bv"):
        body += f"""{name}1 = Unsqueeze({given}, [2])
            {name}2 = Expand({name}1, [1, {groups}, {4 // groups}, 5, 8])
            {name} = Reshape({name}2, [1, 4, 5, 8]) """
    body += attention("Add(s, mask)")
    return sketch(f"{inputs}, float[1,{masks},3,5] mask", body, opset=opset)


@pytest.mark.parametrize(
    ("version", "opset", "groups", "masks", "is_grouped"),
    [
        ("1.23", 23, 2, 1, False),
        ("1.23", 23, 1, 4, False),
        ("1.24", 23, 2, 1, True),
        ("1.24", 23, 2, 4, False),
        ("1.25", 23, 2, 4, True),
        (None, 23, 2, 1, False),
        (None, 24, 2, 1, True),
        (None, 24, 2, 4, False),
    ],
)
def test_heads_are_grouped_where_the_kernel_is_right(version, opset, groups, masks, is_grouped):
    model = grouped(groups, masks, opset)
    result = optimized(model, target=version and f"onnxruntime:{version}")
    (node,) = (node for node in result.graph.node if node.op_type == "Attention")
    assert (node.input[1] == "a") == is_grouped
    assert_equivalent(model, result, [make_feeds(model)])


def test_an_attention_that_the_version_gets_wrong_is_mended():
    inputs = "float[1,4,3,8] q, float[1,2,5,8] k, float[1,2,5,8] v"
    model = sketch(inputs, "y = Attention(q, k, v)", opset=23)
    (finding,) = check(model, target="onnxruntime:1.23")
    assert "Attention with grouped heads" in finding.message
    result = optimized(model, target="onnxruntime:1.23")
    assert not check(result, target="onnxruntime:1.23")
    assert_equivalent(model, result, [make_feeds(model)])
    assert ops(optimized(model)) == ["Attention"]


def guarded(fill):
    """Its scores can't hold a NaN unless its values do, so only a masked row needs the guard."""
    body = """n = LayerNormalization(x, gain) q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
        mask = Where(keep, 0.0, fill) t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)
        m = Add(s, mask) p = Softmax<axis=-1>(m) nan = IsNaN(p) safe = Where(nan, 0.0, p)
        y = MatMul(safe, v)"""
    weights = dict.fromkeys(("wq", "wk", "wv"), (64, 64))
    inputs = "float[1,2,5,64] x, bool[1,1,5,5] keep"
    return sketch(inputs, body, opset=23, gain=(64,), fill=np.float32(fill), **weights)


@pytest.mark.parametrize(
    ("options", "fill", "has_guard"),
    [
        ({}, -np.inf, True),
        ({"opset": 23}, -np.inf, True),
        ({"opset": 23, "dtype": "int8"}, -np.inf, True),
        ({"target": "onnxruntime:1.27"}, -np.inf, True),
        ({"target": "onnxruntime:1.27"}, -1e9, False),
        ({"target": "onnxruntime:1.28"}, -np.inf, False),
    ],
)
def test_a_row_that_is_masked_whole_is_guarded_before_1_28(options, fill, has_guard):
    found = ops(optimize(guarded(fill), verify=False, **options).model)
    assert "Attention" in found and ("IsNaN" in found) == has_guard
