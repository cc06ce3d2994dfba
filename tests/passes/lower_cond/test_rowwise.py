"""Each lowering of the row-wise conditional, against its definition."""

from itertools import product

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError
from tests.harness import assert_same_outputs, assert_text, ops, optimized, parse, run

CONSTANTS = """int64[1] first = {0}, int64[1] second = {1}, int64[1] end = {99}, int64 zero = {0},
    int64[1] three = {3}, int64[3] cube = {-1, 3, 1}, int64[2] flat = {-1, 3}, float two = {2}"""
WEIGHTS = {"u": (3, 3), "v": (3, 3), "bias": (3,), "column": (3, 1)}
MASKS = [[], [True], [False], *map(list, product([True, False], repeat=3))]


def rowwise(then, otherwise, x="float[N,3]", y="float[N,3]", mask="bool[N,1]", opset=18):
    return parse(
        f"""<ir_version: 10, opset_import: ["" : {opset}, "graphopt" : 1]>
        g ({mask} mask, {x} x) => ({y} y) <{CONSTANTS}> {{
            y = graphopt.RowwiseIf(mask, x) <then_branch = t (a) => (r) {{ {then} }},
                                             else_branch = e (a) => (r) {{ {otherwise} }}> }}""",
        **WEIGHTS,
    )


def by_definition(then, otherwise, mask, x):
    rows = [None] * len(mask)
    for body, side in ((then, mask), (otherwise, ~mask)):
        if side.any():
            net = parse(f"g (float[N,W] a) => (r) <{CONSTANTS}> {{ {body} }}", **WEIGHTS)
            for place, row in zip(np.flatnonzero(side), run(net, {"a": x[side]})["r"], strict=True):
                rows[place] = row
    return np.stack(rows)


def lowered(then, otherwise, masks=MASKS, empty=(0, 3), **types):
    """The operators that the pass leaves. It and the plain lowering must both be right."""
    model = rowwise(then, otherwise, **types)
    results = [optimized(model, passes=passes) for passes in ([], ["lower-cond"], None)]
    for result in results:
        onnx.checker.check_model(result, full_check=True)
        assert [entry.domain for entry in result.opset_import] == [""]
    for mask in (np.array(each, bool) for each in masks):
        x = np.random.default_rng(0).normal(size=(len(mask), 3)).astype(np.float32)
        feeds = {"mask": mask if types.get("mask") == "bool[N]" else mask[:, None], "x": x}
        want = by_definition(then, otherwise, mask, x) if len(mask) else None
        for result in results:
            got = run(result, feeds)
            if want is not None:
                assert_same_outputs({"y": want}, got)
            elif empty is not None:
                assert got["y"].shape == empty
    assert "Where" not in ops(results[0])
    return ops(results[1])


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("r = Neg(a)", "y = Where(mask, Neg(x), Relu(x))"),
        (
            "r = MatMul(a, u)",
            """t1 = Reshape(mask, [-1])
            t2 = Squeeze(NonZero(t1), [0])
            t3 = Squeeze(NonZero(Not(t1)), [0])
            t4 = Concat<axis=0>(MatMul(Gather(x, t2), float[3,3]), Relu(Gather(x, t3)))
            y = ScatterND(t4, Unsqueeze(Concat<axis=0>(t2, t3), [1]), t4)""",
        ),
    ],
    ids=["cheap", "costly"],
)
def test_the_lowered_graph(then, expected):
    assert_text(optimized(rowwise(then, "r = Relu(a)"), passes=["lower-cond"]), expected)


@pytest.mark.parametrize(
    "then",
    [
        "r = Mul(a, two)",
        "b = Add(a, bias) r = Softmax<axis = 1>(b)",
        "m = ReduceMean(a, second) r = Sub(a, m)",
        "b = Reshape(a, cube) c = Log(b) r = Reshape(c, flat)",
        "n = Shape<end = 1>(a) s = Concat<axis = 0>(n, three) r = ConstantOfShape(s)",
    ],
)
def test_cheap_sides_that_keep_rows_apart_become_one_where(then):
    left = lowered(then, "r = Relu(a)")
    assert left.count("Where") == 1
    assert not {"If", "NonZero"} & set(left)


def test_a_flat_mask_selects_rows_not_columns():
    assert "Where" in lowered("r = Neg(a)", "r = Identity(a)", mask="bool[N]")


def test_costly_sides_run_on_their_own_rows_with_no_if():
    left = lowered("b = MatMul(a, u) r = Relu(b)", "r = Gemm(a, v, bias)")
    assert "ScatterND" in left
    assert not {"If", "Where"} & set(left)


@pytest.mark.parametrize(
    "then",
    [
        "m = ReduceMean(a, first) r = Sub(a, m)",
        "r = Softmax<axis = 0>(a)",
        "r = CumSum(a, zero)",
        "n = Size(a) k = Cast<to = 1>(n) r = Div(a, k)",
        "b = Gather(a, zero) r = Add(a, b)",  # and this fails on no rows
        "b = Transpose(a) c = MatMul(a, b) r = MatMul(c, a)",
    ],
)
def test_a_side_that_mixes_rows_sees_only_its_own(then):
    left = lowered(then, "r = Relu(a)")
    assert left.count("If") == 1
    assert "Where" not in left


def test_an_outer_tensor_with_a_row_for_each_row_prevents_where():
    assert "Where" not in lowered("r = Add(a, column)", "r = Neg(a)", [[True] * 3, [False] * 2])


def test_an_open_width_is_kept_when_a_side_is_empty():
    lowered("r = CumSum(a, zero)", "r = Neg(a)", x="float[N,W]", y="float[N,W]")


def test_a_width_that_only_the_sides_know():
    half = "w = Shape<start = 1>(a) s = ReduceMax<keepdims = 0>(a) n = Sign(s) k = Abs(n)"
    half += " e = Cast<to = 7>(k) f = Sub(w, e) b = Slice(a, first, f, second)"
    lowered(f"{half} r = Neg(b)", f"{half} r = Exp(b)", empty=None, y="float[N,W]")


def test_a_rank_that_only_the_sides_know():
    then, otherwise = (
        f"b = {op}(a) c = Unsqueeze(b, second) r = Squeeze(c)" for op in ("Neg", "Exp")
    )
    lowered(then, otherwise, [[True] * 2, [False] * 2, [True, False] * 2], y="float[N,W]")


def test_nested_conditionals_with_several_operands_and_results():
    inner = """graphopt.RowwiseIf(m, a) <then_branch = t2 (p) => (q) { q = Neg(p) },
        else_branch = e2 (p) => (q) { q = CumSum(p, zero) }>"""
    model = parse(f"""<ir_version: 10, opset_import: ["" : 13, "graphopt" : 1]>
        g (bool[N] mask, float[N] x, bool[N] inner) => (float[N] y, bool[N] z)
        <int64 zero = {{0}}> {{
            y, z = graphopt.RowwiseIf(mask, x, inner) <
                then_branch = t (a, m) => (r, s) {{ r = {inner} s = Not(m) }},
                else_branch = e (a, m) => (a, m) {{ }}> }}""")
    feeds = {
        "mask": np.array([1, 0, 1, 1], bool),
        "inner": np.array([0, 0, 1, 0], bool),
        "x": np.float32([1, 2, 3, 4]),
    }
    want = {"y": np.float32([1, 2, -3, 5]), "z": np.array([1, 0, 0, 1], bool)}
    for passes in ([], None):
        assert_same_outputs(want, run(optimized(model, passes=passes), feeds))


def test_an_opset_without_scatter_is_a_clear_error():
    with pytest.raises(GraphoptError, match="needs opset 11"):
        optimized(rowwise("r = Neg(a)", "r = Abs(a)", opset=10), passes=[])
