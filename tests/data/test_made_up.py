"""Inputs that a model accepts: made up, pinned, or given by the user."""

import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.harness import optimized, parse

RELU = "g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }"
X = np.float32([[1, -2, 3]])


def test_ids_cover_their_table(examine):
    text = "g (int64[N,L] ids) => (float[N,L,2] y) { y = Gather(table, ids) }"
    table = np.ones((1000, 2), np.float32)
    late_rows = np.concatenate([table[:500], table[500:] * 2])
    assert examine(parse(text, table=table), parse(text, table=late_rows)).status == "failed"


def test_a_mask_is_as_long_as_the_cache_and_the_new_tokens(examine):
    result = examine("""g (float[N,new] x, float[N,past] cache, float[N,total] mask) => (y)
    { all = Concat<axis = 1>(cache, x) y = Mul(all, mask) }""")
    shapes = result.shapes[0]
    assert shapes["mask"][1] == shapes["x"][1] + shapes["cache"][1]
    assert "empty axis" in result.inputs


def test_sizes_that_an_operator_demands_are_learned(examine):
    result = examine(parse("g (float[N,K] x) => (y) { y = MatMul(x, w) }", w=(77, 2)))
    assert result.shapes[0] == {"x": [2, 77]}


def test_sizes_grow_until_the_model_accepts_them(examine):
    result = examine(parse("g (float[N,1,L] x) => (y) { y = Conv(x, w) }", w=(1, 1, 400)))
    assert result.shapes[0] == {"x": [2, 1, 512]}


def test_ragged_offsets_end_at_the_last_row(examine):
    result = examine("""g (float[R,2] x, int64[S] "x.lod0") => (y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {99}> {
      starts = Slice("x.lod0", zero, last)
      ends = Slice("x.lod0", one, end)
      lengths = Sub(ends, starts)
      y = SplitToSequence(x, lengths)
    }""")
    assert {"random", "other sizes"} <= set(result.inputs)


BRANCHES = """g (float[N,3] x, int64 rate) => (y) <int64 high = {16000}, float far = {1e9}> {
  is_high = Equal(rate, high)
  y = If(is_high) <then_branch = a () => (float[N,3] p) { p = Neg(x) },
    else_branch = b () => (float[N,3] q) {
      total = ReduceSum<keepdims = 0>(x)
      huge = Greater(total, far)
      q = If(huge) <then_branch = c () => (float[N,3] r) { r = Abs(x) },
                    else_branch = d () => (float[N,3] s) { s = Sin(x) }>
    }>
}"""


@pytest.mark.parametrize("op", ["Neg", "Sin"])
def test_both_sides_of_a_condition_are_compared(op, examine):
    assert examine(BRANCHES, BRANCHES.replace(op, "Tan")).status == "failed"


def test_a_branch_that_never_ran_is_named(examine):
    result = examine(BRANCHES)
    assert result.untaken_branches == ("then of q",)
    assert "never taken: then of q" in result.describe()


@pytest.mark.parametrize(
    "options",
    [
        {"input_shapes": {"x": (7, 3)}},
        {"input_values": {"rate": 16000}},
        {"outputs": ["is_high"]},
        {"input_layouts": {"x": ("NC", "CN")}, "output_layouts": {"y": ("NC", "CN")}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_changes_that_the_user_asked_for_are_no_mismatch(options, examine):
    original = parse(BRANCHES)
    candidate = optimized(original, **options)
    assert examine(original, candidate, **options).status == "verified"
    assert examine(original, candidate).status == "failed"


def test_what_the_outputs_cut_off_need_not_run(examine):
    original = parse("""<ir_version: 8, opset_import: ["" : 18, "vendor" : 1]>
    g (float[N,3] x) => (float[N,3] y) { a = Relu(x) y = vendor.Op(a) }""")
    assert examine(original, optimized(original, outputs=["a"]), outputs=["a"]).status == "verified"


def test_given_inputs_reach_what_made_up_ones_do_not(examine, tmp_path):
    np.savez(tmp_path / "far.npz", x=np.full((1, 3), 1e9), rate=8000)
    result = examine(BRANCHES, BRANCHES.replace("Abs", "Tan"), inputs=[tmp_path / "far.npz"])
    assert result.status == "failed"
    assert "far.npz" in result.reason


def test_expected_outputs(examine):
    assert examine(RELU, inputs=[{"x": X}], expect=[{"y": X.clip(0)}]).status == "verified"
    assert "--expect" in examine(RELU, inputs=[{"x": X}], expect=[{"y": X}]).reason


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": [{"z": X}]}, "no input 'z'"),
        ({"inputs": [{}]}, "'x' is missing"),
        ({"inputs": [{"x": X.T}]}, "the original rejects given set 1"),
        ({"inputs": [{"x": np.array(["a"])}]}, "the input is float"),
        ({"inputs": [{"x": X}], "input_shapes": {"x": (2, 3)}}, "pinned"),
        ({"inputs": [{"x": X}], "expect": [{"z": X}]}, "no output 'z'"),
        ({"expect": [{"y": X}]}, "needs the --inputs"),
        ({"inputs": ["absent.npz"]}, "absent.npz"),
        ({"inputs": [__file__]}, "not an .npz file"),
    ],
)
def test_bad_inputs_are_a_clear_error(options, words, examine):
    with pytest.raises(GraphoptError, match=words):
        examine(RELU, **options)


def test_pickles_are_not_loaded(examine, tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    with pytest.raises(GraphoptError, match="pickles"):
        examine(RELU, inputs=[tmp_path / "objects.npz"])
