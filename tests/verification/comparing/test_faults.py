"""Each kind of made-up input shows a fault that the others miss."""

import pytest

from tests.harness import parse

HEAD = "g (float[N,6] x) => (float[N,6] y)"
PAIR = "g (float[N,6] x, float[N,6] z) => (float[N,6] y)"
DEFAULT = "g (float[N,6] x, float[1] k) => (float[N,6] y) <float[1] k = {2}, float[1] two = {2}>"
FAULTS = {
    "random": (HEAD, "y = Relu(x)", "y = Abs(x)"),
    "zeros": (
        f"{HEAD} <float tiny = {{1e-10}}>",
        "a = Abs(x) b = Add(a, tiny) y = Log(b)",
        "a = Abs(x) y = Log(a)",
    ),
    "other sizes": (f"{HEAD} <float top = {{6}}>", "y = Min(x, top)", "y = Identity(x)"),
    "NaN": (
        f"{HEAD} <float zero = {{0}}>",
        "y = Mul(x, zero)",
        "s = Shape(x) y = Expand(zero, s)",
    ),
    "unequal sizes": (PAIR, "s = Shape(z) y = Expand(x, s)", "y = Identity(x)"),
    "empty batch": (
        "g (float[N,2,3] x) => (float[N,6] y) <int64[2] a = {-1, 6}, int64[2] b = {0, -1}>",
        "y = Reshape(x, a)",
        "y = Reshape(x, b)",
    ),
    "overridden defaults": (DEFAULT, "y = Mul(x, k)", "y = Mul(x, two)"),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_fault_is_shown_by(kind, examine):
    head, right, wrong = FAULTS[kind]
    assert examine(f"{head} {{ {right} }}").status == "verified"
    result = examine(f"{head} {{ {right} }}", f"{head} {{ {wrong} }}")
    assert result.status == "failed"
    assert f"inputs: {kind}" in result.reason


def test_trusted_names_are_always_equal(examine):
    head, right, wrong = FAULTS["unequal sizes"]
    result = examine(f"{head} {{ {right} }}", f"{head} {{ {wrong} }}", trust_dim_names=True)
    assert result.status == "verified"


def test_a_new_opset_may_reject_an_empty_batch(examine):
    head, right, wrong = FAULTS["empty batch"]
    result = examine(f"{head} {{ {right} }}", f"{head} {{ {wrong} }}", opset=18)
    assert result.status == "verified"
    assert "empty batch" not in result.inputs
    assert "empty batch" in result.notes[0]


def test_interior_values_show_what_a_saturated_output_hides(examine):
    text = f"{HEAD} <float k = {{2}}> {{ a = Mul(x, k) y = Sign(a) }}"
    wrong = text.replace("{2}", "{2.01}")
    assert examine(text, wrong, internal=False).status == "verified"
    assert "the value 'a'" in examine(text, wrong).reason


def test_a_mask_does_not_hide_the_scores_beside_it(examine):
    text = f"""{HEAD} <float k = {{1}}, float[6] mask = {{0, 0, 0, -1e38, -1e38, -1e38}}>
    {{ a = Mul(x, k) y = Add(a, mask) }}"""
    assert examine(text, text.replace("{1}", "{1.05}"), internal=False).status == "failed"


def test_a_difference_within_tolerance_that_grows_is_a_fault(examine):
    text = f"""{HEAD} <float tiny = {{1e-10}}, float[6] bias = {{99, 99, 99, 99, 99, -99}}>
    {{ s = Add(x, bias) a = Relu(s) b = Add(a, tiny) y = Log(b) }}"""
    assert "the output 'y'" in examine(text, text.replace("1e-10", "1e-20")).reason


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("g (float[N,6] z) => (float[N,6] y) { y = Relu(z) }", "inputs lack 'x'"),
        ("g (float[N,6] x) => (float[N,6] z) { z = Relu(x) }", "outputs lack 'y'"),
        ("g (float[1,6] x) => (float[1,6] y) { y = Relu(x) }", "float[1,6], not float[?,6]"),
        ("g (double[N,6] x) => (double[N,6] y) { y = Relu(x) }", "double"),
        (f"{PAIR} {{ y = Relu(x) }}", "also have 'z'"),
        (f"{HEAD} {{ y = NoSuchOperator(x) }}", "can't load the result"),
        ("g (float[N,6] x) => (float[6,N] y) { y = Transpose(x) }", "not float32[2, 6]"),
    ],
)
def test_another_interface_fails(other, words, examine):
    result = examine(f"{HEAD} {{ y = Relu(x) }}", other)
    assert result.status == "failed"
    assert words in result.reason


def test_an_original_that_cannot_run_is_unverified(examine):
    text = f'<ir_version: 8, opset_import: ["" : 18, "vendor" : 1]> {HEAD} {{ y = vendor.Op(x) }}'
    result = examine(text)
    assert result.status == "unverified"
    assert "vendor" in result.reason


RANDOM = f"{HEAD} {{ a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }}"


def test_random_nodes_draw_alike_in_both_models(examine):
    assert examine(RANDOM).status == "verified"
    copied = f"{HEAD} {{ a = RandomUniformLike(x) y = Identity(a) }}"
    assert examine(copied, f"{HEAD} {{ y = RandomUniformLike(x) }}").status == "verified"


def test_merged_random_nodes_fail(examine):
    merged = f"{HEAD} {{ a = RandomNormalLike(x) y = Sub(a, a) }}"
    assert examine(RANDOM, merged).status == "failed"


def test_rejected_inputs_do_not_put_random_nodes_out_of_step(examine):
    text = """g (float[1,L] x) => (float[M,8] y) <int64[2] rows = {-1, 8}>
    { a = RandomNormalLike(x) y = Reshape(a, rows) }"""
    assert examine(text).status == "verified"


@pytest.mark.parametrize(
    ("signature", "body", "fault"),
    [
        ("(string[N] x) => (string[M] y)", "y = Concat<axis = 0>(x, x)", "y = Identity(x)"),
        ("(bfloat16[N] x) => (bfloat16[M] y)", "y = Identity(x)", "y = Concat<axis = 0>(x, x)"),
        ("(seq(float[N]) x) => (seq(float[N]) y)", "y = Identity(x)", "y = SequenceErase(x)"),
        ("(int64[N] x) => (int64[N] y)", "y = Abs(x)", "y = Identity(x)"),
    ],
)
def test_other_types(signature, body, fault, examine):
    right = parse(f"g {signature} {{ {body} }}")
    assert examine(right).status == "verified"
    assert examine(right, f"g {signature} {{ {fault} }}").status == "failed"
