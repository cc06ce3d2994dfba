"""Folding, sharing and dead code."""

import numpy as np
import onnx
import pytest

from graphopt import optimize
from tests.harness import (
    assert_equivalent,
    cases,
    check_case,
    check_rewrite,
    check_unchanged,
    ops,
    optimized,
    parse,
    sketch,
)

X = "float[N,3] x"
LARGE = np.arange(3 * 4096, dtype=np.float32).reshape(3, -1)


@cases(
    (X, "a = Add([1.0, 2.0, 3.0], 0.5) b = Sqrt(a) y = Max(x, b)", "y = Max(x, float[3])"),
    (X, "a = Erf([1.0, 2.0, 3.0]) b = CumSum(a, 0) y = Max(x, b)", "y = Max(x, float[3])"),
    (
        "int64[2] x",
        "a = Div([-7, 7], 2) b = Mod([-7, 7], -3) y = Max(x, a, b)",
        "y = Max(x, [-3, 3], [-1, -2])",
    ),
    (X, "a = RandomUniform<shape=[3], seed=1.0>() y = Max(x, a)"),
    ("float[1] x", "a = Tile([1.0, 2.0], [100000]) y = Max(x, a)"),
    (
        X,
        "c = Cast<to=3>([1, 2, 3]) a = DequantizeLinear(c, 0.5) y = Max(x, a)",
        "y = Max(x, DequantizeLinear([1, 2, 3], 0.5))",
    ),
    ("int32[1] x", "a = Cast<to=6>([1e20]) y = Max(x, a)"),
)
def test_folding(case):
    check_case(*case)


def test_weights_in_bytes_are_not_widened_even_if_the_file_could_afford_it():
    body = "a = Cast<to=1>(levels) b = Mul(a, 0.5) c = Max(x, b) y = MatMul(c, w)"
    levels, w = np.arange(1200).astype(np.int8), np.ones((1200, 2000), np.float32)
    assert "Cast" in ops(optimized(sketch("float[N,1200] x", body, levels=levels, w=w)))


def test_a_division_by_zero_is_left_to_the_runtime():
    text = "g (int64 x) => (int64 y) <int64 a = {1}, int64 b = {0}> { c = Div(a, b) y = Add(x, c) }"
    assert ops(optimized(parse(text))) == ["Div", "Add"]


def test_a_default_that_callers_may_override_is_no_constant():
    model = sketch(X + ", float[3] w", "a = Exp(w) y = Max(x, a)", w=(3,))
    assert [value.name for value in check_unchanged(model).graph.input] == ["x", "w"]


def test_a_weight_on_disk_is_reshaped(tmp_path):
    model = sketch(X, "v = Reshape(w, [3, -1]) y = MatMul(x, v)", w=LARGE.ravel())
    onnx.save(model, tmp_path / "model.onnx")
    result = optimize(tmp_path / "model.onnx", verify=False).model
    assert ops(result) == ["MatMul"]
    assert_equivalent(model, result)


def test_a_shared_weight_is_not_copied():
    body = "a = MatMul(x, w) n = Exp(w) b = MatMul(x, n) y = Max(a, b)"
    check_unchanged(sketch(X, body, w=LARGE / LARGE.size))


def test_an_endless_constant_loop_is_not_run():
    text = """g () => (float y) <bool go = {1}, float start = {0}> {
        y = Loop(, go, start) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c) w = Cos(v) }> }"""
    assert "Loop" in ops(optimized(parse(text)))


@cases(
    (X, "a = Exp(x) b = Exp(x) y = Max(a, b)", "t1 = Exp(x)  y = Max(t1, t1)"),
    (
        X,
        "e = Exp(x) a = Mul(x, e) b = Mul(e, x) y = Max(a, b)",
        "t1 = Mul(x, Exp(x))  y = Max(t1, t1)",
    ),
    (X, "e = Exp(x) a = Sub(x, e) b = Sub(e, x) y = Max(a, b)"),
    (X, "a = Elu<alpha=1.0>(x) b = Elu<alpha=2.0>(x) y = Max(a, b)"),
    (X, "a = Div(x, 0.0) b = Div(x, -0.0) y = Concat<axis=0>(a, b)"),
    (X, "a = RandomUniformLike<seed=1.0>(x) b = RandomUniformLike<seed=1.0>(x) y = Max(a, b)"),
    (X, "y = Exp(x) z = Exp(x)", "y = Exp(x)  z = Identity(y)", {"outputs": "y, z"}),
    (X, "a = Exp(x) b = Add(a, w) y = Neg(x)", "y = Neg(x)", {"w": (3,)}),
)
def test_sharing_and_dead_code(case):
    check_case(*case)


@pytest.mark.parametrize(("last", "weights"), [(LARGE[-1, -1], 1), (-1, 2)])
def test_weights_are_shared_only_when_every_byte_is_equal(last, weights):
    other = LARGE.copy()
    other[-1, -1] = last
    body = "e = Exp(x) a = MatMul(x, v) b = MatMul(e, w) y = Max(a, b)"
    assert len(check_unchanged(sketch(X, body, v=LARGE, w=other)).graph.initializer) == weights


def test_constant_nodes_become_initializers():
    model = sketch(X, "c = Constant<value_floats=[1.0, 2.0, 3.0]>() y = Max(x, c)")
    assert [node.op_type for node in check_unchanged(model).graph.node] == ["Max"]


def test_a_loop_body_is_simplified_but_its_carried_value_is_no_constant():
    body = """y = Loop(3, true, 1.0) <body = b (int64 i, bool c, float v) => (bool d, float w) {
        d = Identity(c) k = Exp(2.0) e = Cos(v) w = Mul(e, k) }>"""
    check_rewrite(
        sketch(X, body),
        "y = Loop<body={t1, t2, t3 => Identity(t2), Mul(Cos(t3), 7.389)}>(3, true, 1.0)",
    )
