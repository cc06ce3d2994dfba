"""Shape arithmetic, and what it must not take for granted."""

import numpy as np
import onnx

from tests.harness import cases, check_case, check_rewrite, check_unchanged, parse, sketch


def size(name, of, axis):
    """As TorchScript exports it."""
    return f"""{name}_s = Shape({of}) {name}_g = Gather({name}_s, {axis})
        {name} = Unsqueeze({name}_g, [0]) """


X = "float[N,M,6] x"
SIZES = size("n", "x", 0) + size("m", "x", 1)


@cases(
    (X, size("y", "x", 2), "y = [6]"),
    (
        X,
        SIZES + "t = Concat<axis=0>(n, m, [2, 3]) y = Reshape(x, t)",
        "y = Reshape(x, [0, 0, 2, 3])",
    ),
    (X, SIZES + "t = Concat<axis=0>(n, [-1]) y = Reshape(x, t)", "y = Reshape(x, [0, -1])"),
    (X, SIZES + "y = Concat<axis=0>(n, m)", "y = Shape<end=2, start=0>(x)"),
    (X, SIZES + "y = Concat<axis=0>(m, n)", "y = Gather(Shape(x), [1, 0])"),
    (
        X,
        "e = Exp(x) a = Shape(x) b = Shape(e) y = Concat<axis=0>(a, b)",
        "t1 = Shape(x)  y = Concat<axis=0>(t1, t1)",
    ),
    (
        X,
        "a = Shape<end=1>(x) b = Add(a, [2]) c = Add(b, [3]) y = Sub(c, [1])",
        "y = Add(Shape<end=1>(x), 4)",
    ),
    (X, "a = Shape<end=1>(x) b = Div(a, [2]) y = Mul(b, [2])"),
    (X, "a = Shape<end=1>(x) y = Less(a, [0])", "y = [false]"),
    (X, "a = Shape<end=1>(x) y = Less(a, [1])"),
)
def test_shape_arithmetic(case):
    check_case(*case)


SAME_NAME = sketch("float[N] a, float[N] b", "s = Shape(b) e = Expand(a, s) y = Exp(e)")


def test_sizes_of_one_name_may_differ():
    feeds = [{"a": np.ones(1, "f"), "b": np.ones(3, "f")}]
    check_unchanged(SAME_NAME, feeds)


def test_sizes_of_one_name_are_equal_on_request():
    check_rewrite(SAME_NAME, "y = Exp(a)", trust_dim_names=True)


def test_a_stale_declaration_is_dropped_and_not_believed():
    model = parse("g (float[N,3] x) => (int64[2] y) <float[1,3] e> { e = Exp(x) y = Shape(e) }")
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [None, 3]))
    model.graph.node.append(onnx.helper.make_node("Neg", ["e"], ["z"]))
    assert not check_unchanged(model).graph.value_info


def test_a_product_that_ran_proves_its_inner_size():
    model = sketch("float[N,K] x", "z = MatMul(x, w) y = Shape<start=1>(x)", "y, z", w=(3, 4))
    check_rewrite(model, "y = [3]  z = MatMul(x, float[3,4])", [{"x": np.ones((2, 3), "f")}])


def test_a_product_that_nothing_needs_proves_nothing():
    model = sketch("float[2,K] x", "y = Shape(x)", w=(3, 4))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["x", "w"], ["z"]))
    check_rewrite(model, "y = Shape(x)", [{"x": np.ones((2, 3), "f")}])


@cases(
    (
        "float[3,0,4] x",
        "t = Concat<axis=0>([-1], [0]) y = Reshape<allowzero=1>(x, t)",
        "y = Reshape<allowzero=1>(x, [12, 0])",
    ),
    (
        "float[N,0,4] x",
        "t = Concat<axis=0>([0], [-1, 2]) y = Reshape<allowzero=1>(x, t)",
        """y = Reshape<allowzero=1>(x, Concat<axis=0>([0],
            Div(ReduceProd(Max(Shape(x), [1])), [2]), [2]))""",
    ),
)
def test_a_folded_target_with_an_empty_and_an_open_size_still_loads(case):
    check_case(*case)
