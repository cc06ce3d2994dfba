import numpy as np
import pytest

from graphopt.analysis.outputs import origins
from graphopt.passes.skip_padding import encoders
from tests.decoders import decoder_model
from tests.harness import (
    assert_equivalent,
    assert_same_outputs,
    loaded,
    ops,
    optimized,
    run,
    with_output,
)
from tests.passes.skip_padding.encoders import (
    EMBEDDED,
    EVERY,
    FIRST,
    INPUTS,
    KEYS,
    LOWEST,
    MEAN,
    PADDED,
    WEIGHTS,
    added,
    batch,
    encoder,
    filled,
    layer,
    with_weights,
)

FUSED, SPELLED = {"target": "onnxruntime"}, {"target": "onnxruntime:1.22"}
BOTH = pytest.mark.parametrize("target", [FUSED, SPELLED], ids=["fused", "spelled"])
ODD_MASKS = [batch("2110", "1020", "3300"), batch("1"), batch("0", "1")]
LEAST_WEIGHTS = encoders.LEAST_WEIGHTS


@pytest.fixture(autouse=True)
def small_encoders_count(monkeypatch):
    monkeypatch.setattr(encoders, "LEAST_WEIGHTS", 0)


def kept(result, feeds):
    """For each encoder that skips its padding, how many tokens it works on."""
    found = [node.output[0] for node in result.graph.node if node.op_type == "NonZero"]
    return [run(with_output(result, name), feeds)[name].shape[1] for name in found]


def skipping(model, feeds, **options):
    result = optimized(model, **options)
    assert_equivalent(model, result, feeds)
    assert optimized(result, **options) == result
    return result


@BOTH
@pytest.mark.parametrize("mask", [added(LOWEST), added(-1e4), filled(LOWEST), filled(-1e9)])
def test_each_mask(mask, target):
    result = skipping(encoder(FIRST, mask), [PADDED, *ODD_MASKS], **target)
    assert kept(result, PADDED) == [3 + 4 + 3 + 5 + 6 + 6]


@pytest.mark.parametrize(
    ("head", "count"),
    [
        (MEAN, 27),
        (f"{WEIGHTS} is = Cast<to=9>(tokens) z = Where(is, x2, -9.0) y = ReduceMax(z, [1])", 27),
        (f"{WEIGHTS} no = Less(tokens, 0.5) z = Where(no, -9.0, x2) y = ReduceMax(z, [1])", 27),
        ("row = Unsqueeze(real, [1]) y = MatMul(row, x2)", 27),
        ("y = Slice(x2, [0], [1], [1])", 27),
        ("y = Gather<axis=1>(x2, -1)", 29),
        # It reads just the tokens that the attentions hide.
        (f"{WEIGHTS} no = Sub(1.0, tokens) z = Mul(x2, no) y = ReduceSum(z, [1])", 36),
    ],
)
def test_each_reader_gets_the_tokens_that_it_needs(head, count):
    result = skipping(encoder(head), [PADDED, *ODD_MASKS], **FUSED)
    assert kept(result, PADDED) == [count]


def test_products_run_on_the_kept_tokens():
    result = optimized(encoder(MEAN), **FUSED)
    products = [node.output[0] for node in result.graph.node if node.op_type == "MatMul"]
    shapes = [run(with_output(result, name), PADDED)[name].shape for name in products]
    assert shapes == [(27, 8)] * 8


def test_spelled_out_normalization():
    inside = "sq = Pow(wide, 2.0) var = ReduceMean(sq, [-1]) big = Add(var, 0.001)"
    model = encoder(
        MEAN, inside=f"{inside} root = Sqrt(big) act = Div(wide, root)".replace("sq", "two")
    )
    assert kept(skipping(model, [PADDED], **SPELLED), PADDED) == [27]


def test_spelled_out_attention_takes_an_empty_batch():
    empty = {name: feed[:0] for name, feed in PADDED.items()}
    assert kept(skipping(encoder(MEAN), [empty], **SPELLED), empty) == [0]


@BOTH
def test_a_token_stays_if_either_of_two_masks_shows_it(target):
    made, masking = added(LOWEST)
    other = (
        f"r2 = Cast<to=1>(more) k2 = Unsqueeze(r2, [1, 2]) g2 = Sub(1.0, k2) m2 = Mul(g2, {LOWEST})"
    )
    model = encoder(
        FIRST,
        (f"{made} {other}", masking),
        "masked = Add(scores, m2)",
        f"{INPUTS}, int64[B,S] more",
    )
    feeds = batch("11000", "10001") | {"more": batch("10100", "10010")["mask"]}
    assert kept(skipping(model, [feeds], **target), feeds) == [6]


def test_two_towers():
    made, masking = added(LOWEST)
    left = f"{EMBEDDED} {made} {layer(0, masking)} a = Gather<axis=1>(x1, 0)"
    right = (
        "e2 = Gather(table, ids2) x5 = LayerNormalization(e2, gain, bias) r2 = Cast<to=9>(mask2) "
        f"m2 = Unsqueeze(r2, [1, 2]) {layer(5, f'masked = Where(m2, scores, {LOWEST})')}"
    )
    model = with_weights(
        f"{INPUTS}, int64[B,T] ids2, int64[B,T] mask2",
        f"{left} {right} b = Gather<axis=1>(x6, 0) y = Mul(a, b)",
    )
    feeds = batch("1100", "1110") | {f"{n}2": feed for n, feed in batch("100", "111").items()}
    assert sorted(kept(skipping(model, [feeds], **FUSED), feeds)) == [4, 5]


@BOTH
def test_nan_in_the_padding_spoils_its_own_row_as_before(target):
    inputs, start = "float[B,S,8] e, int64[B,S] mask", "x0 = LayerNormalization(e, gain, bias)"
    model = encoder(MEAN, inputs=inputs, start=start)
    numbers = np.random.default_rng(0).standard_normal((3, 4, 8), np.float32)
    numbers[0, 3, 0] = np.nan
    feeds = {"e": numbers, "mask": batch("1100", "0011", "1000")["mask"]}
    result = skipping(model, [feeds], **target)
    assert np.isnan(run(result, feeds)["y"]).any((1, 2)).tolist() == [True, False, False]
    assert kept(result, feeds) == [3 + 3 + 1]


@BOTH
def test_sizes_that_are_taken_from_the_mask_must_match(target):
    start = f"{EMBEDDED} sizes = Shape(mask) heads = Concat<axis=0>(sizes, [-1, 4])"
    result = skipping(encoder(MEAN, start=start, heads="heads"), [PADDED], **target)
    assert kept(result, PADDED) == [27]
    with pytest.raises(Exception, match="Concat"):
        run(result, PADDED | {"mask": PADDED["mask"][:1]})


def test_embeddings_bound_the_scores():
    start = "e = Gather(table, ids) half = Div(ids, 2) p = Gather(table, half) x0 = Add(e, p)"
    model = encoder(mask=added(-1e4), start=start)
    assert kept(skipping(model, [PADDED], **FUSED), PADDED) == [27]


def test_keys_that_are_turned_with_batch_and_heads_joined():
    start = (
        f"{EMBEDDED} sizes = Shape(mask) heads = Concat<axis=0>(sizes, [-1, 4]) "
        "n = Shape<start=1>(mask) flat = Concat<axis=0>([-1], n, [4])"
    )
    turning = (
        "k1 = Transpose<perm=[0,2,1,3]>(sk) k2 = Reshape(k1, flat) two = Shape<end=2>(k1) "
        "k3 = Transpose<perm=[0,2,1]>(k2) back = Concat<axis=0>(two, [4], n) k = Reshape(k3, back)"
    )
    model = encoder(MEAN, start=start, heads="heads", turning=turning)
    assert kept(skipping(model, [PADDED], **FUSED), PADDED) == [27]


def test_one_mask_for_all_rows():
    feeds = PADDED | {"mask": PADDED["mask"][:1]}
    assert kept(skipping(encoder(MEAN), [feeds], **SPELLED), feeds) == [18]


ALONG_TOKENS = (
    "a = Transpose<perm=[0,2,1]>(wide) b = Conv<pads=[1,1]>(a, taps) "
    "act = Transpose<perm=[0,2,1]>(b)"
)
CAUSAL = (
    "n = Shape<start=1>(ids) square = Concat<axis=0>(n, n) low = Expand(-1e30, square) "
    "m = Trilu(low, 1)"
)
NEAR_MISSES = {
    "a row for each token": {"head": EVERY},
    "such an output beside the first token": {"head": FIRST, "outputs": "y, x1"},
    "a mean of all": {"head": "y = ReduceMean(x2, [1])"},
    "the second token": {"head": "y = Gather<axis=1>(x2, 1)"},
    "the first row": {"head": "y = Gather<axis=0>(x2, 0)"},
    "weights that are no mask": {
        "head": "n = Cast<to=1>(ids) w = Unsqueeze(n, [2]) z = Mul(x2, w) y = ReduceSum(z, [1])"
    },
    "a mask that hangs on the work": {
        "head": f"{WEIGHTS} a = Slice(x2, [0], [1], [1]) f = ReduceSum(a, [2]) w = Add(tokens, f) "
        "z = Mul(x2, w) y = ReduceSum(z, [1])"
    },
    "a convolution along the tokens": {"inside": ALONG_TOKENS},
    "a running sum": {"inside": "act = CumSum(wide, 1)"},
    "a root that may be NaN": {"inside": "big = Add(wide, 9.0) act = Sqrt(big)", "head": MEAN},
    "such a root before an attention": {"inside": "big = Add(wide, 9.0) act = Sqrt(big)"},
    "an attention without the mask": {"second": "masked = Identity(scores)"},
    "a mask of the queries": {
        "mask": (f"{KEYS} m = Unsqueeze(real, [1, 3])", "masked = Mul(scores, m)")
    },
    "a shallow mask": {"mask": added(-20.0)},
    "scores that may outweigh -10000": {"mask": added(-1e4), "size": 30},
    "scores without a bound": {
        "mask": added(-1e4),
        "inputs": "float[B,S,8] x0, int64[B,S] mask",
        "start": "",
    },
    "a mask that is only causal": {"mask": (CAUSAL, "masked = Add(scores, m)")},
    "the weights as an output": {"outputs": "y, weights_1"},
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss(name):
    for target in (FUSED, SPELLED):
        assert "NonZero" not in ops(optimized(encoder(**NEAR_MISSES[name]), **target))


def test_a_decoder_keeps_its_cache_whole():
    assert "NonZero" not in ops(optimized(decoder_model(), **FUSED))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "opencv"},
        FUSED | {"dtype": "fp16"},
        FUSED | {"skip": ["skip_padding"]},
        FUSED | {"input_shapes": {"ids": [1, "S"], "mask": [1, "S"]}},
    ],
)
def test_left_alone_where_it_does_not_pay(options):
    assert "NonZero" not in ops(optimized(encoder(), **options))


def test_a_small_encoder_needs_the_flag(monkeypatch):
    monkeypatch.setattr(encoders, "LEAST_WEIGHTS", LEAST_WEIGHTS)
    assert "NonZero" not in ops(optimized(encoder(), **FUSED))
    assert "NonZero" in ops(optimized(encoder(), ignore_padding="mask", **FUSED))


@BOTH
def test_ignored_padding(target):
    model = encoder(f"{EVERY} z = Gather<axis=1>(x2, 0)", outputs="y, z")
    result = optimized(model, ignore_padding="mask", **target)
    assert kept(result, PADDED) == [27]
    assert optimized(result, ignore_padding="mask", **target) == result
    want, got = run(model, PADDED), run(result, PADDED)
    assert np.isfinite(got["y"]).all()
    is_real = PADDED["mask"] == 1
    assert_same_outputs(want | {"y": want["y"][is_real]}, got | {"y": got["y"][is_real]})


def test_ignored_padding_is_of_rows_in_their_places():
    model = encoder("y = Transpose<perm=[1,0,2]>(x2)")
    assert "NonZero" not in ops(optimized(model, ignore_padding="mask", **FUSED))


def test_kept_tokens_are_not_taken_for_detections():
    """The default floors go by that. Here a layer has a part in which tokens are kept."""
    start = "e = Gather(table, ids) x0 = MatMul(e, wo)"
    model = encoder(f"{EVERY} z = ArgMax<axis=2>(x2)", start=start, outputs="y, z")
    result = optimized(model, ignore_padding="mask", **FUSED)
    assert kept(result, PADDED) == [27]
    found = origins(loaded(result)[0].model.graph)
    assert not found["y"].is_selected
    assert [value.rank for value in found["z"].deciding] == [3]
