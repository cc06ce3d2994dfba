import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphopt.ir.log import Log
from tests.graph_text import assert_text
from tests.harness import (
    assert_equivalent,
    cases,
    check_case,
    make_feeds,
    ops,
    optimized,
    sketch,
)
from tests.passes.fuse.test_attention import OPEN, attention

TARGET = {"target": "onnxruntime"}


def deployed_ops(model, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "deployed.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    return ops(onnx.load(options.optimized_model_filepath))


def test_a_target_gets_the_opset_that_has_attention():
    model = sketch(OPEN, attention(), opset=13)
    result = optimized(model, **TARGET)
    assert (result.opset_import[0].version, ops(result)) == (23, ["Attention"])
    assert_equivalent(model, result, [make_feeds(model)])


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (attention(), {}),
        (attention(), TARGET | {"opset": 13}),
        (attention(), TARGET | {"skip": ["runtime-fusions"]}),
        (attention(), TARGET | {"log": Log(banned=frozenset({("raise_opset", "ai.onnx")}))}),
        (attention(axis=2), TARGET),
        (attention(result="r") + " n = RandomNormalLike(r) y = Add(r, n)", TARGET),
    ],
    ids=["no target", "an opset", "skipped", "rolled back", "no gain", "a lost kernel"],
)
def test_the_opset_stays(body, options):
    assert optimized(sketch(OPEN, body, opset=13), **options).opset_import[0].version == 13


def test_an_operator_that_cannot_be_converted_keeps_the_opset_and_is_no_error():
    model = sketch(OPEN, attention(result="r") + " y = Relu(r)", opset=13)
    model.graph.node[-1].op_type = "NotInAnyOpset"
    result = optimized(model, **TARGET)
    assert result.opset_import[0].version == 13
    assert "Softmax" in ops(result)


def decoder(groups=2):
    """Six heads over a cache, with the guard that turns a row of NaN into zeros."""
    inputs = ["float[B,6,L,4] q, float[B,1,L,T] mask"]
    body = ""
    for x in "kv":
        inputs.append(f"float[B,{groups},L,4] new_{x}, float[B,{groups},P,4] past_{x}")
        body += f"""all_{x} = Concat<axis=2>(past_{x}, new_{x}) one_{x} = Unsqueeze(all_{x}, [2])
            many_{x} = Expand(one_{x}, [1, 1, {6 // groups}, 1, 1])
            {x} = Reshape(many_{x}, [0, 6, -1, 4]) """
    body += attention("Add(s, mask)").replace("y = MatMul(w, v)", "")
    body += " nan = IsNaN(w) safe = Where(nan, 0.0, w) y = MatMul(safe, v)"
    # The mask's columns are those of the cache, which made-up inputs would not give it.
    model = sketch(", ".join(inputs).replace("L,T", "L,1"), body, "y, all_k, all_v", opset=17)
    model.graph.input[1].type.tensor_type.shape.dim[3].dim_param = "T"
    return model


def decoder_feeds(tokens, cached, groups=2):
    shapes = {"q": (2, 6, tokens, 4), "mask": (2, 1, tokens, tokens + cached)}
    for x in "kv":
        shapes |= {f"new_{x}": (2, groups, tokens, 4), f"past_{x}": (2, groups, cached, 4)}
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}


def test_a_step_stacks_its_grouped_heads_and_leaves_the_cache_unread():
    result = optimized(decoder(), **TARGET)
    assert_text(
        result,
        """t1 = Expand(Mul(mask, 1.0), Concat<axis=0>(Shape<end=3, start=2>(q), [1]))
        t2 = Equal(Shape<end=3, start=2>(t1), [1])
        t3, all_k, all_v = Attention<scale=0.5>(Reshape(q, Where(t2, [0, 2, -1, 4], [0, 6, -1, 4])),
            new_k, new_v, Tile(t1, Where(t2, [1, 1, 3, 1], [1, 1, 1, 1])), past_k, past_v)
        t4 = Reshape(t3, [0, 6, -1, 0])
        t5 = IsNaN(t4)
        t6 = ReduceSum(
            Slice(all_v, [0], Where(ReduceMax<keepdims=0>(t5), [9223372036854775807], [0]), [2]),
            [2])
        y = Where(t5, Gather<axis=1>(Sub(t6, t6), [0, 0, 0, 1, 1, 1]), t4)""",
    )
    again = Log()
    optimized(result, again, **TARGET)
    assert not again.edits


def test_heads_with_keys_of_their_own_are_not_stacked():
    assert "Tile" not in ops(optimized(decoder(groups=6), **TARGET))


@pytest.mark.parametrize("groups", [1, 2])
def test_a_decoder_keeps_its_answers(groups):
    model = decoder(groups)
    sets = [decoder_feeds(*sizes, groups) for sizes in ((1, 5), (3, 5), (3, 0))]
    for spoiled in (["past_k"], ["past_v"], ["past_k", "past_v"]):
        sets.append(decoder_feeds(1, 5, groups))
        for name in spoiled:
            sets[-1][name][0, 0, 2, 1] = np.nan
    for tokens in (1, 3):
        sets.append(decoder_feeds(tokens, 5, groups))
        sets[-1]["mask"][1, 0, 0] = -np.inf
    assert_equivalent(model, optimized(model, **TARGET), sets)


ROWS, GAIN = "float[2,3,8] a, float[2,3,8] b", {"g": (8,)}
RESIDUAL = "s = Add(a, b) y = LayerNormalization(s, g)"


@cases(
    (ROWS, RESIDUAL, "y = LayerNormalization(Sum(a, b), float[8])", GAIN),
    (ROWS, RESIDUAL.replace("a, b", "a, g"), None, GAIN),
    (ROWS.replace("2,3,", "6,"), RESIDUAL, None, GAIN),
    (ROWS, "s = Add(a, b) y = Relu(s)"),
)
def test_residuals(case):
    check_case(*case, **TARGET)


def test_only_a_target_keeps_the_runtime_from_fusing_a_residual(tmp_path):
    model = sketch(ROWS, RESIDUAL.replace("g)", "g, g)"), **GAIN)
    assert deployed_ops(optimized(model), tmp_path) == ["SkipLayerNormalization"]
    assert deployed_ops(optimized(model, **TARGET), tmp_path) == ["Sum", "LayerNormalization"]


def old_bert(opset=12):
    body = "h = LayerNormalization(x, gain, bq) "
    for name, perm in (("q", "0,2,1,3"), ("k", "0,2,3,1"), ("v", "0,2,1,3")):
        body += f"""{name}1 = MatMul(h, w{name}) {name}2 = Add({name}1, b{name})
            {name}3 = Reshape({name}2, [0, 0, 2, 4]) {name} = Transpose<perm=[{perm}]>({name}3) """
    body += """m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1) m3 = Cast<to=1>(m2)
        m4 = Sub(1.0, m3) m = Mul(m4, -10000.0)
        p = MatMul(q, k) s = Div(p, 2.0) t = Add(s, m) w = Softmax<axis=3>(t) r = MatMul(w, v)
        r1 = Transpose<perm=[0,2,1,3]>(r) r2 = Reshape(r1, [0, 0, 8])
        o1 = MatMul(r2, wo) o = Add(o1, bo) y = Add(o, h)"""
    weights = {f"w{x}": (8, 8) for x in "qkvo"} | {f"b{x}": (8,) for x in "qkvo"}
    return sketch("float[B,L,8] x, int64[B,L] mask", body, opset=opset, gain=(8,), **weights)


def test_the_attention_that_the_runtime_fuses_as_it_loads_is_kept(tmp_path):
    assert "Attention" in deployed_ops(optimized(old_bert()), tmp_path)
    assert "Div" not in ops(optimized(old_bert(), skip=["runtime-fusions"]))


def test_a_target_fuses_that_attention_itself():
    assert "Attention" in ops(optimized(old_bert(), **TARGET))


def root_mean_square():
    body = """p = Pow(x, 2.0) m = ReduceMean<axes=[-1]>(p) e = Add(m, 0.001) r = Sqrt(e)
        n = Div(x, r) g = Mul(n, gain) y = Relu(g)"""
    return sketch("float[B,L,8] x", body, opset=17, gain=np.ones(8, "f"))


def test_a_gain_of_1_stays_where_the_runtime_needs_it(tmp_path):
    model = root_mean_square()
    assert deployed_ops(optimized(model), tmp_path) == ["SimplifiedLayerNormalization", "Relu"]
    assert "Mul" not in ops(optimized(model, skip=["runtime-fusions"]))
    assert ops(optimized(model, **TARGET)) == ["RMSNormalization", "Relu"]


def test_half_precision_leaves_the_residual_for_a_gpu_to_fuse():
    assert "Sum" not in ops(optimized(sketch(ROWS, RESIDUAL, **GAIN), dtype="fp16", **TARGET))
