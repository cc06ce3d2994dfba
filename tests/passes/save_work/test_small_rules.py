import numpy as np
import pytest

from tests.harness import assert_same_outputs, cases, check_case, ops, optimized, run, sketch

WIDE = "float[N,64,256] x"


@cases(
    (WIDE, "y = Pow(x, 4.0)", "t1 = Mul(x, x) y = Mul(t1, t1)"),
    (WIDE, "y = Pow(x, 5)", "t1 = Mul(x, x) y = Mul(Mul(t1, t1), x)"),
    (WIDE, "y = Pow(x, -2.0)", "t1 = Reciprocal(x) y = Mul(t1, t1)"),
    (WIDE, "y = Pow(x, 2.5)"),
    (WIDE, "y = Pow(x, 17.0)"),
    (WIDE, "p = Pow(x, 5.0) y = Floor(p)"),
    ("float[2] x", "y = Pow(x, 16.0)"),  # starting four kernels takes longer
    ("int64[N,64,256] x", "y = Pow(x, 4)"),
    ("float[N,256] x", "y = Pow(x, [[[4.0]]])"),
)
def test_powers_for_a_target(case):
    check_case(*case, target="onnxruntime")


@cases(
    (WIDE, "y = Pow(x, 2.0)", "y = Mul(x, x)"),
    (WIDE, "y = Pow(x, 4.0)"),  # it would add a node
    (WIDE, "s = Pow(x, 2.0) y = ReduceMean(s, [-1])"),
)
def test_powers_by_default(case):
    check_case(*case)


@pytest.mark.parametrize("exponent", [4.0, 5.0, -1.0, -3.0, -4.0])
def test_powers_keep_their_edges(exponent):
    model = sketch("float[4096] x", f"y = Pow(x, {exponent})")
    edges = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -2, 1e30, -1e-30])
    result, feeds = optimized(model, target="onnxruntime"), {"x": np.resize(edges, 4096)}
    assert result.graph.node[0].op_type != "Pow"
    assert_same_outputs(run(model, feeds), run(result, feeds))


@cases(
    ("float[N,8,L,1] x", "y = Mul(x, 0.5)", "y = Mul(x, [[[[0.5]]]])"),
    ("float[N,8,L,2] x", "y = Mul(x, 0.5)", "y = Mul(x, 0.5)"),
    ("float[N,1,1,1] x", "y = Mul(x, 0.5)", "y = Mul(x, 0.5)"),
)
def test_constants_beside_a_last_axis_of_one(case):
    check_case(*case)


@pytest.mark.parametrize(("channels", "transposes"), [(2, 2), (256, 0)])
def test_transposes_stay_where_cancelling_them_would_slow_broadcasting(channels, transposes):
    body = "t = Transpose<perm=[0,2,1]>(x) m = Mul(t, g) y = Transpose<perm=[0,2,1]>(m)"
    model = sketch(f"float[N,400,{channels}] x", body, g=(channels, 1))
    assert ops(optimized(model)).count("Transpose") == transposes
