"""Reassociation raises no alarm, however a model amplifies it; a fault behind it still does."""

import numpy as np
import pytest

from tests.harness import parse

HEAD = """g (float[N,4096] x) => (float[N,4096] y)
<float p = {{{p}}}, float q = {{3.3}}, float k = {{{k}}}>"""
IN_ORDER = "a = Mul(x, p) b = Mul(a, q)"
REORDERED = "pq = Mul(p, q) b = Mul(x, pq)"
AMPLIFIERS = {"Sin": 1e6 / 7, "Floor": 1e3 / 7}


def model(start, op, k=2):
    return f"{HEAD.format(p=AMPLIFIERS[op], k=k)} {{ {start} c = {op}(b) y = Mul(c, k) }}"


@pytest.mark.parametrize("op", AMPLIFIERS)
def test_amplified_rounding_is_told_and_accepted(op, examine):
    result = examine(model(IN_ORDER, op), model(REORDERED, op))
    assert (result.status, result.sensitive, result.rejudged) == ("verified", ("c",), 1)
    assert "within rounding noise only: c" in result.describe()


@pytest.mark.parametrize("op", AMPLIFIERS)
def test_a_fault_behind_amplified_rounding_is_found(op, examine):
    result = examine(model(IN_ORDER, op), model(REORDERED, op, k=2.002))
    assert result.status == "failed"
    assert "the output 'y'" in result.reason


def test_a_step_that_flips_excuses_no_other_elements(examine):
    wrong = model(REORDERED, "Floor").replace("Floor", "Round")
    assert "the value 'c'" in examine(model(IN_ORDER, "Floor"), wrong).reason


def test_chaotic_outputs_alone_verify_nothing(examine):
    texts = (model(start, "Sin").replace("3.3", "333.3") for start in (IN_ORDER, REORDERED))
    result = examine(*texts, internal=False)
    assert result.status == "unverified"
    assert "--internal" in result.reason


def test_cancellation_to_zero_is_measured_by_its_terms(examine):
    head = "g (float[N,4] x) => (float[N,4] y) <float b = {0.3}, float s = {1.7}, float c = {0.51}>"
    before = f"{head} {{ t = Add(x, b) u = Mul(t, s) y = Sub(u, c) }}"
    after = f"{head[:-1]}, float d = {{1e-8}}> {{ v = Mul(x, s) y = Add(v, d) }}"
    result = examine(before, after)
    assert (result.status, result.sensitive) == ("verified", ("y",))


def test_half_precision_reports_its_error(examine):
    head = "g (float[N,64] x) => (float[N,64] y)"
    half = f"{head} {{ h = Cast<to = 10>(x) f = Cast<to = 1>(h) y = Tanh(f) }}"
    result = examine(f"{head} {{ y = Tanh(x) }}", half, dtype="fp16")
    assert result.status == "verified"
    assert 1e-5 < result.output_error < 1e-3
    assert examine(f"{head} {{ y = Tanh(x) }}", half).status == "failed"
    assert examine(f"{head} {{ y = Erf(x) }}", half, dtype="fp16").status == "failed"


def test_an_overflow_that_the_cpu_hides_fails(examine):
    head = "g (float[N,4] x) => (float[N,4] y) <float k = {60000}>"
    before = f"{head} {{ a = Mul(x, k) b = Add(a, a) y = Div(b, k) }}"
    after = f"""{head} {{ h = Cast<to = 10>(x) m = Cast<to = 10>(k) a_fp16 = Mul(h, m)
        b_fp16 = Add(a_fp16, a_fp16) c = Div(b_fp16, m) y = Cast<to = 1>(c) }}"""
    result = examine(before, after, dtype="fp16", inputs=[{"x": [[1, 1, 1, 1]]}])
    assert result.status == "failed"
    assert "is inf" in result.reason
    assert "b" in result.to_widen[0]


def test_an_error_that_rounding_explains_is_still_told(examine):
    head = "g (float[N,64] x) => (float[N,64] y) <float k = {60.5}>"
    rest = "a = Mul(f, k) y = Sin(a)"
    before = f"{head} {{ f = Identity(x) {rest} }}"
    after = f"{head} {{ h = Cast<to = 10>(x) f = Cast<to = 1>(h) {rest} }}"
    result = examine(before, after, dtype="fp16")
    assert (result.status, result.sensitive) == ("verified", ("y",))
    assert result.largest_error >= result.output_error > 2e-2


def test_large_inputs_stay_clear_of_overflow(examine):
    head = "g (float[N,4] x) => (float[N,4] y) <float k = {8}, float tiny = {1e-30}>"
    start = "a = Mul(x, k)"
    before = f"{head} {{ {start} e = Exp(a) y = Mul(e, tiny) }}"
    after = f"{head} {{ {start} t = Log(tiny) s = Add(a, t) y = Exp(s) }}"
    result = examine(before, after)
    assert result.status == "verified"
    assert "other sizes" in result.inputs


@pytest.mark.parametrize(("last", "status"), [("Identity", "verified"), ("Neg", "failed")])
def test_bfloat16_rounds_more_than_float16(examine, last, status):
    head = "g (float[N,64] x) => (float[N,64] y)"
    before = f"{head} {{ h = Cast<to = 16>(x) f = Cast<to = 1>(h) a = Mul(f, k) y = Sin(a) }}"
    after = f"{head} {{ a = Mul(x, k) s = Sin(a) y = {last}(s) }}"
    models = (parse(text, k=np.float32(12)) for text in (before, after))
    assert examine(*models, dtype="fp32").status == status


def test_rounding_inside_a_branch_is_seen(examine):
    text = """g (int64[2,64] counts, bool c) => (float[2,64] y) {{
      x = Cast<to = 1>(counts)  # whole numbers get no noise outside
      y = If(c) <then_branch = t () => (float[2,64] p) {{ {} b = Mul(a, far) p = Sin(b) }},
                 else_branch = e () => (float[2,64] q) {{ q = Abs(x) }}>
    }}"""
    weights = {"w": (64, 64), "far": np.float32(100)}
    original, reordered, wrong = (
        parse(text.format(product), third=np.float32(1 / 3), three=np.float32(3), **weights)
        for product in (
            "a = MatMul(x, w)",
            "s = Mul(x, third) m = MatMul(s, w) a = Mul(m, three)",
            "m = MatMul(x, w) a = Mul(m, three)",
        )
    )
    verdict = examine(original, reordered)
    assert verdict.status == "verified" and verdict.sensitive == ("y",)
    assert examine(original, wrong).status == "failed"
