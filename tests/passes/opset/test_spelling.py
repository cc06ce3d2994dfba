"""What an older opset lacks is spelled out, and stays so."""

import numpy as np
import pytest

from tests.harness import check_case, make_feeds, ops, optimized, parse, run, sketch
from tests.passes.opset.converting import converted

X, GAINS = "float[N,3,4] x", "[1.0, 2.0, 3.0, 4.0]"
HEADS = "float[2,4,3,4] q, float[2,2,5,4] k, float[2,2,5,6] v"
FLAT = "float[2,3,16] q, float[2,5,8] k, float[2,5,12] v"
PAST = "float[2,2,2,4] pk, float[2,2,2,6] pv"
LOWEST = np.finfo(np.float32).min


def test_the_spelling_is_the_usual_one():
    check_case(X, "y = Mish(x)", "y = Mul(x, Tanh(Softplus(x)))", opset=13)


@pytest.mark.parametrize(
    ("source", "inputs", "body", "outputs"),
    [
        (17, X, f"y = LayerNormalization(x, {GAINS}, {GAINS})", "y"),
        (17, X + ", float[3,4] g", "y, m, s = LayerNormalization<axis=1>(x, g)", "y, m, s"),
        (17, "float16[N,4] x, float16[4] g", "y = LayerNormalization<epsilon=1e-9>(x, g)", "y"),
        (23, X, f"y = RMSNormalization<epsilon=0.5>(x, {GAINS})", "y"),
        (21, "float[N,4,H,W] x", f"y = GroupNormalization<num_groups=2>(x, {GAINS}, {GAINS})", "y"),
        (18, "float[N,8,L] x", f"y = GroupNormalization<num_groups=4>(x, {GAINS}, {GAINS})", "y"),
        (20, X, "y = Gelu(x)", "y"),
        (20, X, 'y = Gelu<approximate="tanh">(x)', "y"),
        (14, X, "y = HardSwish(x)", "y"),
        (24, X, "y = Swish<alpha=2.0>(x)", "y"),
        (19, X + ", int32[1] i", "y = CastLike(x, i)", "y"),
        (14, "float[N,A,B] x", "y = Trilu(x, -1)", "y"),
        (14, "bool[3,4] x", "y = Trilu<upper=0>(x)", "y"),
        (18, X, "y = CenterCropPad<axes=[1,2]>(x, [6, 1])", "y"),
        (24, "float[2,4,3] x, float[2,2,3] u", "y = TensorScatter(x, u, [1, 2])", "y"),
    ],
)
def test_the_answers_stay_the_same(source, inputs, body, outputs):
    model = sketch(inputs, body, outputs, opset=source)
    assert model.graph.node[0].op_type not in ops(converted(model, 13, passes=None))
    converted(model, 12)


@pytest.mark.parametrize("shape", ["2,4,3,8", "2,3,32"])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [4, 8])
def test_rotary_embedding(shape, interleaved, width):
    options = f"interleaved={interleaved}, num_heads=4, rotary_embedding_dim={width % 8}"
    inputs = f"float[{shape}] x, float[5,{width // 2}] c, float[5,{width // 2}] s, int64[2,3] p"
    model = sketch(inputs, f"y = RotaryEmbedding<{options}>(x, c, s, p)", opset=23)
    converted(model, 13, passes=None)


@pytest.mark.parametrize(
    ("source", "inputs", "body", "outputs"),
    [
        (23, HEADS, "y = Attention<is_causal=1, softcap=2.0>(q, k, v)", "y"),
        (23, FLAT, "y = Attention<q_num_heads=4, kv_num_heads=2, scale=0.3>(q, k, v)", "y"),
        (23, "float[N,H,S,D] q", "y = Attention(q, q, q)", "y"),
        (
            23,
            f"{HEADS}, bool[3,7] m, {PAST}",
            "y, a, b, c = Attention<is_causal=1, qk_matmul_output_mode=3>(q, k, v, m, pk, pv)",
            "y, a, b, c",
        ),
        (24, HEADS, "y = Attention<is_causal=1>(q, k, v, , , , [2, 5])", "y"),
        (25, HEADS, "y = Attention<left_window_size=1, right_window_size=0>(q, k, v)", "y"),
        (25, HEADS + ", float[3,2] m", "y = Attention(q, k, v, m)", "y"),
    ],
)
@pytest.mark.parametrize("target", [13, 23])
def test_attention(source, inputs, body, outputs, target):
    model = sketch(inputs, body, outputs, opset=source)
    converted(model, target, [make_feeds(model, seed=seed) for seed in (0, 1)], passes=None)


@pytest.mark.parametrize(("source", "target"), [(23, 13), (24, 23), (25, 24), (25, 13)])
def test_rows_that_are_masked_whole(source, target):
    model = sketch(HEADS + ", float[3,5] m", "y = Attention(q, k, v, m)", opset=source)
    mask = np.repeat(np.float32([[LOWEST], [-np.inf], [0]]), 5, axis=1)
    converted(model, target, [make_feeds(model) | {"m": mask}], passes=None)


@pytest.mark.parametrize("op", ["LayerNormalization<axis=1>", "GroupNormalization<num_groups=1>"])
def test_data_far_from_zero_keeps_its_digits(op):
    text = f"g (float[1,1,64] x) => (float[1,1,64] y) {{ y = {op}(x, g, b) }}"
    size = 64 if "Layer" in op else 1
    model = parse(text, 21, g=np.ones(size, "f"), b=np.zeros(size, "f"))
    x = (np.random.default_rng(0).normal(size=(1, 1, 64)) + 3000).astype("f")
    exact = (x - x.mean(dtype="d")) / x.std(dtype="d")
    np.testing.assert_allclose(run(optimized(model, opset=13), {"x": x})["y"], exact, atol=2e-3)


def test_a_blank_image_is_normalized_to_zeros():
    text = "g (float[1,1,2,2] x) => (float[1,1,2,2] y) { y = MeanVarianceNormalization(x) }"
    result = optimized(parse(text, 29), opset=13)
    assert not run(result, {"x": np.ones((1, 1, 2, 2), "f")})["y"].any()


def test_bodies_and_branches_are_spelled_out():
    model = parse("""<ir_version: 10, opset_import: ["" : 20, "local" : 1]>
        g (float[N,4] x, bool c) => (float[N,4] y) { y = If(c) <
            then_branch = t () => (float[N,4] a) { a = HardSwish(x) },
            else_branch = e () => (float[N,4] b) { b = local.F<how="tanh">(x) }> }
        <domain: "local", opset_import: ["" : 20]>
        F <how> (a) => (b) { m = Mish(a) b = Gelu<approximate: string = @how>(m) }""")
    for target in (13, 17):
        converted(model, target, [make_feeds(model) | {"c": np.array(c)} for c in (True, False)])
