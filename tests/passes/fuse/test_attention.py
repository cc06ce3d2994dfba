import numpy as np
import pytest

from graphopt import optimize
from tests.harness import assert_equivalent, check_rewrite, make_feeds, ops, optimized, sketch

HEADS = "float[2,2,3,4] q, float[2,2,5,4] k, float[2,2,5,4] v"
OPEN = HEADS.replace("[2,", "[N,")


def attention(scores="s", axis=-1, result="y"):
    return f"""t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, t) s = Div(p, 2.0)
        {"" if scores == "s" else f"m = {scores}"}
        w = Softmax<axis={axis}>({"s" if scores == "s" else "m"}) {result} = MatMul(w, v)"""


def fuses(inputs, body, **options):
    model = sketch(inputs, body, opset=23)
    result = optimized(model, **options)
    assert_equivalent(model, result, [make_feeds(model)])
    return "Attention" in ops(result)


def test_plain_attention():
    check_rewrite(sketch(HEADS, attention(), opset=23), "y = Attention<scale=0.5>(q, k, v)")


def test_near_misses():
    assert not fuses(HEADS, attention(axis=2))
    assert not fuses(HEADS, attention(result="r") + " y = Concat<axis=-1>(r, w)")
    assert not fuses(HEADS.replace("[2,2,5,4] v", "[1,2,5,4] v"), attention())
    assert not fuses(HEADS, attention().replace("2.0", "-2.0"))


def test_a_step_behind_it_keeps_the_rounding_unless_weights_blur_it():
    body = attention(result="r")
    assert not fuses(HEADS, body + " y = Floor(r)")
    blurred = sketch(HEADS, body + " z = MatMul(r, u) y = Floor(z)", opset=23, u=(4, 4))
    assert "Attention" in ops(optimized(blurred))


def test_an_open_batch_fuses_only_on_request_and_the_report_says_what_is_refused():
    assert not fuses(OPEN, attention())
    report = optimize(sketch(OPEN, attention()), opset=23, verify=False).report
    assert report.after.operators == {"Attention": 1}
    assert any("refuses an empty batch" in note for note in report.notes)


@pytest.mark.parametrize(
    ("heads", "fused"),
    [("HHH", True), ("2HH", True), ("H11", True), ("1HH", False), ("H1H", False), ("HH1", False)],
)
def test_an_open_number_of_heads_fuses_on_request_unless_it_is_broadcast(heads, fused):
    inputs = "float[2,{},3,4] q, float[2,{},5,4] k, float[2,{},5,4] v".format(*heads)
    assert not fuses(inputs, attention())
    assert fuses(inputs, attention(), opset=23) == fused


@pytest.mark.parametrize("fill", [-np.inf, np.finfo("f").min, -1e4])
@pytest.mark.parametrize("shape", [(2, 1, 3, 5), (2, 1, 1, 5), (3, 1)])
def test_a_row_that_is_masked_whole_keeps_its_answer(fill, shape):
    inputs = f"{HEADS}, float[{','.join(map(str, shape))}] mask"
    model = sketch(inputs, attention("Add(s, mask)"), opset=23)
    mask = np.zeros(shape, "f")
    mask[0] = fill
    feeds = make_feeds(model) | {"mask": mask}
    feeds["q"] *= fill != -1e4  # beside such a mask, the scores would keep few digits
    result = optimized(model)
    assert "Attention" in ops(result)
    assert_equivalent(model, result, [feeds])


def split(name, source):
    return f"""{name}4 = Reshape({source}, [0, 0, 2, 4])
        {name} = Transpose<perm=[0,2,1,3]>({name}4) """


def test_heads_and_cache_are_taken_in():
    body = split("q", "a") + split("new_k", "b") + split("new_v", "c")
    body += "k = Concat<axis=2>(past_k, new_k) v = Concat<axis=2>(past_v, new_v) "
    body += attention(result="r") + " u = Transpose<perm=[0,2,1,3]>(r) y = Reshape(u, [0, 0, 8])"
    inputs = [f"float[2,3,8] {name}" for name in "abc"]
    inputs += [f"float[2,2,5,4] past_{name}" for name in "kv"]
    check_rewrite(
        sketch(", ".join(inputs), body, "y, k, v", 23),
        """y, k, v = Attention<kv_num_heads=2, q_num_heads=2, scale=0.5>(a, b, c, , past_k,
            past_v)""",
        opset=23,
    )


def rotary(angles="h, h", turned="n, a"):
    body = f"""t = Concat<axis=-1>({angles}) cos = Cos(t) sin = Sin(t)
        a = Slice(x, [0], [2], [3]) b = Slice(x, [2], [4], [3]) n = Neg(b)
        r = Concat<axis=-1>({turned}) p = Mul(x, cos) q = Mul(r, sin) y = Add(p, q)"""
    return sketch("float[2,2,3,4] x, float[2,1,3,2] h, float[2,1,3,2] g", body, opset=23)


def test_rotary_positions():
    check_rewrite(
        rotary(),
        """t1 = Squeeze(Concat<axis=-1>(h, h), [1])
        y = RotaryEmbedding(x, Slice(Cos(t1), [0], [2], [-1]), Slice(Sin(t1), [0], [2], [-1]))""",
    )


@pytest.mark.parametrize("change", [{"angles": "h, g"}, {"turned": "a, n"}])
def test_other_turns_are_no_rotary_positions(change):
    model = rotary(**change)
    result = optimized(model)
    assert "RotaryEmbedding" not in ops(result)
    assert_equivalent(model, result)
