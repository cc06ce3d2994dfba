import numpy as np
import pytest

from graphopt.ir import dtypes
from graphopt.ir.to_proto import model_to_proto
from tests.harness import assert_text, loaded, untyped_sketch

X = "float16[2,1,4] x"


def built(make, body="y = Neg(x)", opset=18):
    """The model in which `make(build, node)` stands for the node that gives y."""
    rewriter, v = loaded(untyped_sketch(X, body, opset=opset))
    with rewriter.edit("test", v["y"]) as build:
        rewriter.replace(v["y"], make(build, v["y"].producer))
    return model_to_proto(rewriter.model)


@pytest.mark.parametrize(
    ("op", "arguments", "opset", "expected"),
    [
        ("Squeeze", {"axes": [1]}, 12, "y = Squeeze<axes=[1]>(x)"),
        ("Squeeze", {"axes": [1]}, 13, "y = Squeeze(x, [1])"),
        ("ReduceMax", {"axes": [1], "keepdims": None}, 17, "y = ReduceMax<axes=[1]>(x)"),
        ("ReduceMax", {"axes": [1], "keepdims": 0}, 18, "y = ReduceMax<keepdims=0>(x, [1])"),
        ("Clip", {"max": 6}, 10, "y = Clip<max=6.0>(x)"),
        ("Clip", {"max": 6}, 11, "y = Clip(x, , 6.0)"),
        ("Clip", {"min": 0, "max": None}, 11, "y = Clip(x, 0.0)"),
    ],
)
def test_an_argument_is_spelled_as_the_opset_wants(op, arguments, opset, expected):
    result = built(lambda build, node: build.node(op, node.inputs, arguments).output, opset=opset)
    assert_text(result, expected)


def test_a_bound_has_the_type_of_the_data():
    (bound,) = built(lambda build, node: build.Clip(*node.inputs, max=6)).graph.initializer
    assert bound.data_type == dtypes.FLOAT16


def test_like_changes_or_removes_one_argument_and_keeps_the_rest():
    body = "y = ReduceSum<keepdims=0>(x, [1])"
    changed = built(lambda build, node: build.like(node, axes=[2]).output, body)
    assert_text(changed, "y = ReduceSum<keepdims=0>(x, [2])")
    removed = built(lambda build, node: build.like(node, axes=None).output, body)
    assert_text(removed, "y = ReduceSum<keepdims=0>(x)")


def test_a_new_node_is_inferred_at_once():
    rewriter, v = loaded(untyped_sketch(X, "y = Neg(x)"))
    with rewriter.edit("test", v["y"]) as build:
        made = build.Add(v["x"], np.ones((3, 1), np.float16))
        assert (made.dtype, made.shape) == (dtypes.FLOAT16, (2, 3, 4))


@pytest.mark.parametrize(
    ("outputs", "or_equal", "pays"),
    [("y", False, True), ("y, a", False, False), ("y, a", True, True)],
)
def test_if_fewer_counts_only_the_nodes_that_would_go(outputs, or_equal, pays):
    rewriter, v = loaded(untyped_sketch(X, "a = Neg(x) y = Abs(a)", outputs))
    with rewriter.edit("test", v["y"]) as build:
        new = build.Abs(v["x"])
        assert build.if_fewer(v["y"], new, or_equal) is (new if pays else None)
        assert not new.uses
