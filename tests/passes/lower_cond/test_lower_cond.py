"""Inlining, sharing and Where."""

import numpy as np
import onnx
import pytest

from graphopt import optimize
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.lower_cond import conditionals
from graphopt.sources import read_model
from tests.harness import all_nodes, check_rewrite, check_unchanged, make_feeds, ops, parse

ALONE = {"passes": ["lower-cond"]}


def choose(condition, then, otherwise, results="r"):
    """The text of an If. Each branch assigns `results`."""
    return (
        f"If({condition}) <then_branch = t () => ({results}) {{ {then} }},"
        f" else_branch = e () => ({results}) {{ {otherwise} }}>"
    )


def both_ways(model):
    return [make_feeds(model) | {"c": np.array(flag)} for flag in (True, False)]


def two_branches(then, otherwise, output="float[N,3]", constants="", opset=18, **weights):
    body = f"y = {choose('c', then, otherwise)}"
    text = f"g (bool c, float[N,3] x) => ({output} y) <{constants}> {{ {body} }}"
    return parse(text, opset, **weights)


def costly(condition):
    """An If that only a known condition removes."""
    return choose(condition, "r = MatMul(x, u)", "r = Sin(x)")


def explained(model):
    loaded = read_model(model)
    Rewriter(loaded).refresh()
    return conditionals(loaded)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("c = Constant<value = bool {1}>()", "y = MatMul(x, float[3,3])"),
        ("s = Shape(x) n = Size(s) c = Equal(n, one)", "y = Sin(x)"),
        ("n = Shape<start = 1>(x) c = Greater(n, one)", "y = MatMul(x, float[3,3])"),
        ("n = Shape<end = 1>(x) m = Add(n, one) c = Less(m, n)", "y = Sin(x)"),
    ],
)
def test_a_known_condition_is_inlined(condition, expected):
    text = f"""g (float[N,3] x) => (float[N,3] y) <int64 one = {{1}}>
        {{ {condition} y = {costly("c")} }}"""
    check_rewrite(parse(text, u=(3, 3)), expected, **ALONE)


def test_a_condition_on_an_open_size_stays_until_it_is_pinned():
    text = f"""g (float[N,3] x) => (float[N,3] y) <int64 two = {{2}}>
        {{ n = Shape<end = 1>(x) c = Equal(n, two) y = {costly("c")} }}"""
    model = parse(text, u=(3, 3))
    check_unchanged(model, **ALONE)
    assert explained(model)[0].pin == "--input-shape x:N,3"
    assert ops(optimize(model, input_shapes={"x": [2, 3]}, **ALONE).model) == ["MatMul"]


def test_a_default_that_callers_may_override_decides_nothing():
    text = f"g (bool c, float[N,3] x) => (float[N,3] y) {{ y = {costly('c')} }}"
    model = parse(text, u=(3, 3), c=np.array(True))
    check_unchanged(model, both_ways(model), **ALONE)


@pytest.mark.parametrize(
    ("outer", "inner", "ifs"),
    [
        ("Equal(k, two)", "Equal(k, two)", 1),
        ("Equal(k, two)", "Not(a)", 1),
        ("Equal(k, two)", "Equal(k, four)", 1),
        ("Equal(k, two)", "Less(k, four)", 1),
        ("Greater(k, four)", "GreaterOrEqual(k, two)", 1),
        ("And(c, d)", "Identity(d)", 1),
        ("Identity(c)", "Or(c, d)", 1),
        ("Greater(k, two)", "Greater(k, four)", 2),
        ("Less(k, four)", "Equal(k, two)", 2),
        ("Or(c, d)", "Identity(d)", 2),
    ],
)
def test_an_enclosing_if_decides_what_follows_from_it(outer, inner, ifs):
    nested = choose("b", "q = MatMul(x, u)", "q = Sin(x)", "q")
    model = parse(
        f"""g (int64 k, bool c, bool d, float[2,3] x) => (float[2,3] y)
        <int64 two = {{2}}, int64 four = {{4}}>
        {{ a = {outer} y = {choose("a", f"b = {inner} r = {nested}", "r = MatMul(x, v)")} }}""",
        u=(3, 3),
        v=(3, 3),
    )
    feeds = [
        make_feeds(model) | {"k": np.array(k), "c": np.array(c), "d": np.array(d)}
        for k in range(1, 6)
        for c in (True, False)
        for d in (True, False)
    ]
    result = optimize(model, verify=False, **ALONE).model
    assert ops(result).count("If") == ifs
    check_rewrite(model, " ".join(ops(result)), feeds, **ALONE)


def test_inlining_keeps_names_of_values_and_nodes_apart():
    first = choose("yes", "[n] t = Mul(x, x) r = Neg(t)", "r = Abs(x)")
    second = choose("yes", "[n] t = Add(a, a) r = Sin(t)", "r = Abs(x)")
    text = f"g (float[N] x) => (float[N] y) <bool yes = {{1}}> {{ a = {first} y = {second} }}"
    check_rewrite(text, "t1 = Neg(Mul(x, x))  y = Sin(Add(t1, t1))", **ALONE)


def test_inlining_gives_each_output_a_value_of_its_own():
    taken = choose("yes", "r = Identity(x) s = Identity(r)", "r = Abs(x) s = Neg(x)", "r, s")
    text = f"g (float[N] x) => (float[N] y, float[N] z) <bool yes = {{1}}> {{ y, z = {taken} }}"
    check_rewrite(text, "y = Identity(x)  z = Identity(x)")


def test_a_long_chain_of_ifs_that_decide_each_other_goes():
    steps = [
        f"""s{i} = Shape(x{i}) n{i} = Size(s{i}) c{i} = Equal(n{i}, one)
        x{i + 1} = {choose(f"c{i}", f"r = Unsqueeze(x{i}, first)", f"r = Squeeze(x{i}, first)")}"""
        for i in range(40)
    ]
    model = parse(f"""g (float[N] x0) => (float[N] x40) <int64 one = {{1}}, int64[1] first = {{0}}>
        {{ {" ".join(steps)} }}""")
    assert ops(optimize(model, verify=False, **ALONE).model) == ["Unsqueeze", "Squeeze"] * 20


def optional_squeeze(tail, output="float[?,?,?]"):
    """What torch writes for `x.squeeze(-1)`, and then `tail`."""
    return parse(
        f"""g (float[2,3,T] x) => ({output} y) <int64[1] one = {{1}}, int64[1] last = {{-1}},
            int64[1] first = {{0}}, int64 two = {{2}}>
        {{ n = Shape<start = 2>(x) c = Equal(n, one)
           h = {choose("c", "r = Squeeze(x, last)", "r = Identity(x)")} {tail} }}""",
        w=(1, 4, 3),
        rw=(1, 4, 4),
    )


ONE_STEP = [{"x": np.arange(6, dtype=np.float32).reshape(2, 3, 1)}]
RECURRENT = "RNN<hidden_size = 4>(b, w, rw)"


def test_a_branch_goes_if_a_later_operator_refuses_its_rank():
    model = optional_squeeze(f'b = Unsqueeze(h, first) "", y = {RECURRENT}')
    check_rewrite(
        model,
        """_, y = RNN<hidden_size=4>(Unsqueeze(Squeeze(x, [-1]), [0]), float[1,4,3],
            float[1,4,4])""",
        ONE_STEP,
        **ALONE,
    )


def test_the_failure_is_traced_through_other_ifs():
    batched = choose("flat", "r = Identity(h)", "r = Unsqueeze(h, first)")
    run = f'b = Unsqueeze(m, first) "", r = {RECURRENT}'
    model = optional_squeeze(f"""s = Shape(h) k = Size(s) flat = Equal(k, two) m = {batched}
        total = ReduceSum<keepdims = 0>(x) d = Cast<to = 9>(total)
        y = {choose("d", run, run)}""")
    check_rewrite(
        model,
        "_, y = RNN<hidden_size=4>(Reshape(x, [1, 2, 3]), float[1,4,3], float[1,4,4])",
        ONE_STEP,
    )


def test_a_failure_that_only_one_later_branch_meets_proves_nothing():
    run = f'b = Unsqueeze(h, first) "", r = {RECURRENT}'
    model = optional_squeeze(f"y = {choose('c', run, 'r = Neg(h)')}")
    check_unchanged(model, [*ONE_STEP, {"x": np.ones((2, 3, 2), np.float32)}], **ALONE)


def test_both_ranks_stay_where_both_are_accepted():
    model = optional_squeeze("y = ReduceSum<keepdims = 0>(h)", "float")
    check_unchanged(model, [*ONE_STEP, {"x": np.ones((2, 3, 2), np.float32)}], **ALONE)


def test_a_branch_that_fails_by_itself_goes():
    model = two_branches(
        "r = Neg(x)", "b = Gather(u, far) r = Add(x, b)", constants="int64 far = {5}", u=(2,)
    )
    check_rewrite(model, "y = Neg(x)", both_ways(model)[:1], **ALONE)


def test_what_both_branches_start_with_is_hoisted():
    start = "k = Constant<value = float {2}>() a = Mul(x, k) b = Tanh(a)"
    model = two_branches(
        f"{start} r = MatMul(b, u)", f"{start} r = MatMul(b, v)", u=(3, 3), v=(3, 3)
    )
    result = check_rewrite(
        model,
        """t1 = Tanh(Mul(x, 2.0))
        y = If<else_branch={MatMul(t1, float[3,3])}, then_branch={MatMul(t1, float[3,3])}>(c)""",
        both_ways(model),
        **ALONE,
    )
    assert [node.op_type for node in result.graph.node][-3:] == ["Mul", "Tanh", "If"]


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("a = LeakyRelu<alpha = 0.1>(x)", "a = LeakyRelu<alpha = 0.2>(x)"),
        tuple(f"k = Constant<value = float {{{zero}}}>() a = Div(x, k)" for zero in (0.0, -0.0)),
        ("a = RandomUniformLike<seed = 1.0>(x)", "a = RandomUniformLike<seed = 1.0>(x)"),
    ],
)
def test_nodes_that_only_look_alike_are_not_hoisted(then, otherwise):
    tail = "r = MatMul(a, u)"
    model = two_branches(f"{then} {tail}", f"{otherwise} r = MatMul(a, v)", u=(3, 3), v=(3, 3))
    check_unchanged(model, both_ways(model), **ALONE)


def test_equal_branches_need_no_if():
    model = two_branches("r = MatMul(x, u)", "r = MatMul(x, u)", u=(3, 3))
    check_rewrite(model, "y = MatMul(x, float[3,3])", both_ways(model), **ALONE)


def test_outputs_that_are_shared_or_unused_leave_the_if():
    then = "r = MatMul(x, u) s = Identity(x) t = Sin(x)"
    otherwise = "r = MatMul(x, v) s = Identity(x) t = Cos(x)"
    text = f"""g (bool c, float[N,3] x) => (float[N,3] y, float[N,3] z)
        {{ y, same, unused = {choose("c", then, otherwise, "r, s, t")} z = Neg(same) }}"""
    model = parse(text, u=(3, 3), v=(3, 3))
    check_rewrite(
        model,
        """y = If<else_branch={MatMul(x, float[3,3])}, then_branch={MatMul(x, float[3,3])}>(c)
        z = Neg(x)""",
        both_ways(model),
        **ALONE,
    )


def test_what_both_branches_end_with_is_sunk_but_not_an_activation_that_fuses():
    then, otherwise = (
        f"a = MatMul(x, {w}) b = Relu(a) [soft] s = Softmax(b) r = Transpose(s)" for w in "uv"
    )
    model = two_branches(then, otherwise, "float[3,N]", u=(3, 3), v=(3, 3))
    result = check_rewrite(
        model,
        """y = Transpose(Softmax(If<else_branch={Relu(MatMul(x, float[3,3]))},
            then_branch={Relu(MatMul(x, float[3,3]))}>(c)))""",
        both_ways(model),
        **ALONE,
    )
    assert result.graph.node[1].name.startswith("soft")


@pytest.mark.parametrize(
    ("then", "otherwise", "expected"),
    [
        ("r = Neg(x)", "r = Identity(x)", "y = Where(c, Neg(x), Identity(x))"),
        ("r = Log(x)", "a = Mul(x, x) r = Sqrt(a)", "y = Where(c, Log(x), Sqrt(Mul(x, x)))"),
        (
            "r = Softmax(x)",
            "s = Shape(x) r = ConstantOfShape(s)",
            "y = Where(c, Softmax(x), ConstantOfShape(Shape(x)))",
        ),
    ],
)
def test_cheap_branches_become_a_where(then, otherwise, expected):
    model = two_branches(then, otherwise)
    empty = {"c": np.array(True), "x": np.zeros((0, 3), np.float32)}
    check_rewrite(model, expected, [*both_ways(model), empty], **ALONE)


def test_the_condition_does_not_raise_the_rank_of_a_where():
    model = parse(f"""g (bool[1,1] c, float x) => (float y)
        {{ y = {choose("c", "r = Neg(x)", "r = Abs(x)")} }}""")
    check_rewrite(model, "y = Where(Reshape(c, int64[0]), Neg(x), Abs(x))", **ALONE)


@pytest.mark.parametrize(
    ("inputs", "output", "then", "reason"),
    [
        ("float[N,N] x", "float[N,N]", "r = MatMul(x, x)", "not cheap (MatMul)"),
        ("float[300,300] x", "float[300,300]", "r = Exp(x)", "not cheap (large"),
        ("float[N] x", "float[N]", "r = RandomUniformLike<seed = 1.0>(x)", "random"),
        ("int64[N] x", "int64[N]", "k = Exp(f) m = Cast<to = 7>(k) r = Div(x, m)", "could fail"),
        ("float[N] x, float[N] z", "float[N]", "r = Add(x, z)", "could fail"),
        ("float[N] x, int64[N] i", "float[N]", "r = Gather(x, i)", "could fail"),
        ("float[N] x", "float[?]", "r = Concat<axis = 0>(x, x)", "different shapes"),
        ("bool[N] x", "bool[N]", "r = Not(x)", "no Where for bool"),
        ("int16[N] x", "int16[N]", "r = Abs(x)", "no Where for int16"),
    ],
)
def test_other_branches_stay_and_the_reason_is_given(inputs, output, then, reason):
    model = parse(f"""g (bool c, {inputs}) => ({output} y) <float f = {{1}}>
        {{ y = {choose("c", then, "r = Identity(x)")} }}""")
    check_unchanged(model, both_ways(model), **ALONE)
    (left,) = explained(model)
    assert reason in left.reason
    assert (left.node, left.pin) == ("y", "--input-value c=true")


def test_where_needs_its_opset():
    model = two_branches("r = Neg(x)", "r = Abs(x)", opset=8)
    assert "If" in ops(optimize(model, verify=False, **ALONE).model)


def test_a_negated_condition_swaps_the_branches():
    text = f"g (bool c, float[N,3] x) => (float[N,3] y) {{ d = Not(c) y = {costly('d')} }}"
    model = parse(text, u=(3, 3))
    check_rewrite(
        model,
        "y = If<else_branch={MatMul(x, float[3,3])}, then_branch={Sin(x)}>(c)",
        both_ways(model),
        **ALONE,
    )


def test_an_if_in_a_loop_is_lowered_there():
    model = parse(f"""g (float[N] x) => (float[N] y) <int64 trips = {{4}}, int64 two = {{2}}> {{
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[N] h) => (bool on, float[N] o) {{
            on = Identity(go) c = Less(i, two) o = {choose("c", "r = Neg(h)", "r = Exp(h)")} }}>
    }}""")
    check_rewrite(
        model,
        """y = Loop<body={t1, t2, t3 => Identity(t2), Where(Less(t1, 2), Neg(t3), Exp(t3))}>(4, ,
            x)""",
        **ALONE,
    )


@pytest.mark.parametrize(
    ("condition", "source", "pin"),
    [
        ("c = Equal(rate, high)", "the value of 'rate'", "--input-value rate=16000"),
        ("h = Relu(x) n = Size(h) c = Less(n, high)", "the shape of 'x'", "--input-shape x:N,3"),
        ("m = ReduceMax<keepdims = 0>(x) c = IsNaN(m)", "the data in 'x'", None),
        ("h = NonZero(x) n = Size(h) c = Less(n, high)", "the data in 'x'", None),
    ],
)
def test_the_report_names_the_pin(condition, source, pin):
    text = f"""g (float[N,3] x, int64 rate) => (float[N,3] y) <int64 high = {{16000}}>
        {{ {condition} y = {costly("c")} }}"""
    report = optimize(parse(text, u=(3, 3)), verify=False, **ALONE).report.to_json()
    (left,) = report["conditionals"]
    assert source in left["reason"]
    assert left["pin"] == pin
    assert any(left["reason"] in note for note in report["notes"])


def test_a_malformed_if_is_left_alone():
    model = two_branches("r = Neg(x)", "r = Abs(x)")
    del model.graph.node[0].input[:]
    assert optimize(model, verify=False, **ALONE).model.graph.node == model.graph.node


def test_the_sample():
    result = optimize(onnx.load("sample_models/conditional.onnx"))
    assert [node.op_type for node in all_nodes(result.model.graph)].count("If") == 1
    assert result.report.verification.status == "verified"


def test_a_layer_stays_in_the_branch_that_chooses_its_weight():
    then = "a = Sin(x) t = Transpose(u) r = MatMul(a, t)"
    model = two_branches(then, "a = Cos(x) t = Transpose(v) r = MatMul(a, t)", u=(3, 3), v=(3, 3))
    check_unchanged(model, both_ways(model), **ALONE)
