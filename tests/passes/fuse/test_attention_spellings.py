import numpy as np
import pytest

from tests.graph_text import assert_text
from tests.harness import assert_equivalent, make_feeds, ops, optimized, sketch
from tests.passes.fuse.test_attention import HEADS, attention, fuses

SWAP = "Transpose<perm=[0,2,1,3]>"
LOWEST = float(np.finfo("f").min)
WEIGHTS = {
    name: np.random.default_rng(i).normal(size=(8, 8)).astype("f") / 3
    for i, name in enumerate(("wq", "wk", "wv"))
}


def fused(inputs, body, expected, **weights):
    model = sketch(inputs, body, opset=23, **weights)
    result = optimized(model, opset=23)
    assert_text(result, expected)
    assert_equivalent(model, result, [make_feeds(model)])


def test_einsums():
    fused(
        "float[2,3,2,4] q, float[2,5,2,4] k, float[2,5,2,4] v",
        """s = Einsum<equation="bkhd,bqhd->bhqk">(k, q) w = Softmax(s)
        y = Einsum<equation="bhqk,bkhd->bqhd">(w, v)""",
        f"y = {SWAP}(Attention<scale=1.0>({SWAP}(q), {SWAP}(k), {SWAP}(v)))",
    )


@pytest.mark.parametrize("equation", ["bhkq,bhkd->bhqd", "bhqk,bhqd->bhkd", "bhqk,bhjd->bhqd"])
def test_an_einsum_that_does_not_sum_over_the_keys_stays(equation):
    inputs = HEADS.replace(",5,", ",3,")
    body = attention().replace("MatMul(w, v)", f'Einsum<equation="{equation}">(w, v)')
    assert not fuses(inputs, body, opset=23)


def test_a_position_bias_and_a_mask_are_added_up():
    fused(
        f"{HEADS}, float[1,2,3,5] bias",
        attention("Add(mask, biased)").replace("m =", "biased = Add(s, bias) m ="),
        """t1 = Mul(Add(bias, float[2,1,3,5]), 1.0) t2 = ReduceMax(t1, [-1])
        y = Attention<scale=0.5>(q, k, v, Add(t1, Sub(t2, t2)))""",
        mask=(2, 1, 3, 5),
    )


JOINED = "float[4,3,4] q, float[4,5,4] k, float[4,5,4] v"
PRODUCT = "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t)"


def test_three_axes():
    body = f"{PRODUCT} w = Softmax(s) y = MatMul(w, v)"
    heads = "Unsqueeze(q, [1]), Unsqueeze(k, [1]), Unsqueeze(v, [1])"
    fused(JOINED, body, f"y = Squeeze(Attention<scale=1.0>({heads}), [1])")
    assert not fuses(JOINED, body)


@pytest.mark.parametrize(("view", "is_fused"), [([2, 2, 3, 5], True), ([2, 2, 5, 3], False)])
def test_heads_that_are_parted_for_the_mask(view, is_fused):
    body = f"""{PRODUCT} a = Reshape(s, {view}) b = Add(a, mask) c = Reshape(b, [4, 3, 5])
        w = Softmax(c) y = MatMul(w, v)"""
    assert fuses(f"{JOINED}, float[2,1,1,{view[3]}] mask", body, target="onnxruntime") == is_fused


def test_an_open_number_of_rows_in_the_mask_may_be_1():
    inputs = f"{HEADS.replace('2,3,4', '2,L,4')}, float[2,1,L,5] mask"
    model = sketch(inputs, attention("Add(s, mask)"), opset=23)
    feeds = make_feeds(model)
    result = optimized(model, opset=23)
    assert "Attention" in ops(result)
    assert_equivalent(model, result, [feeds | {"mask": feeds["mask"][:, :, :1]}])


@pytest.mark.parametrize("pick", ["Gather", "Split"])
def test_packed_projections_are_split_before_their_heads(pick):
    picks = {
        "Gather": "q = Gather(all, 0) k = Gather(all, 1) v = Gather(all, -1)",
        "Split": """a, b, c = Split<num_outputs=3>(all)
            q = Squeeze(a, [0]) k = Squeeze(b, [0]) v = Squeeze(c, [0])""",
    }
    fused(
        "float[N,L,24] x",
        f"""parts = Reshape(x, [0, 0, 3, 2, 4]) all = Transpose<perm=[2,0,3,1,4]>(parts)
        {picks[pick]} {attention(result="r")}
        u = Transpose<perm=[0,2,1,3]>(r) y = Reshape(u, [0, 0, 8])""",
        """t1, t2, t3 = Split<axis=2>(x, [8, 8, 8])
        y = Attention<kv_num_heads=2, q_num_heads=2, scale=0.5>(t1, t2, t3)""",
    )


def filled(fill, q="x", k="x", step="Where(hide, fill, s)"):
    body = "".join(
        f"""{name}3 = MatMul({source}, w{name}) {name}4 = Reshape({name}3, [0, 0, 2, 4])
        {name} = Transpose<perm=[0,2,1,3]>({name}4) """
        for name, source in (("q", q), ("k", k), ("v", "x"))
    )
    inputs = "float[2,3,8] x, float[2,3,8] z, bool[2,1,1,3] hide"
    return sketch(inputs, body + attention(step), opset=23, fill=np.float32(fill), **WEIGHTS)


@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9])
@pytest.mark.parametrize("queries", ["x", "z"])
def test_a_mask_that_replaces_scores_keeps_its_answers(fill, queries):
    model = filled(fill, q=queries)
    result = optimized(model, opset=23)
    assert "Softmax" not in ops(result)
    feeds = make_feeds(model) | {"hide": np.array([[1, 1, 1], [1, 0, 0]], bool).reshape(2, 1, 1, 3)}
    spoiled = feeds[queries].copy()
    spoiled[:, 0, 0] = np.nan
    assert_equivalent(model, result, [feeds, feeds | {queries: spoiled}])


@pytest.mark.parametrize(
    ("change", "is_fused"),
    [
        ({"fill": LOWEST, "step": "Max(s, fill)"}, True),
        ({"fill": -1e4}, False),  # a score can be lower
        ({"fill": -np.inf, "k": "z"}, False),  # it could hide a NaN that the values don't have
    ],
)
def test_which_replaced_scores_are_a_mask(change, is_fused):
    model = filled(**change)
    result = optimized(model, opset=23)
    assert ("Attention" in ops(result)) == is_fused
    assert_equivalent(model, result, [make_feeds(model)])
