import random

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphopt.errors import GraphoptError
from graphopt.review import diff
from tests.harness import all_nodes, parse

BRANCHES = """g (float[N,3] x, bool c, int64 n) => (float[N,3] y, float[N,3] z)
<float[3] w = {1, 2, 3}, float[3] twin = {1, 2, 3}, float spare = {5}> {
  a = Add(x, w)
  b = Add(x, twin)
  dead = Neg(a)
  dead_too = Neg(a)
  deader = Abs(dead_too)
  y = If(c) <
    then_branch = t () => (float[N,3] p) { p = Sub(a, b) },
    else_branch = e () => (float[N,3] q) { k = Constant<value_float = 2.0>() q = Mul(a, k) }>
  z, last = Loop(n, "", a, b) <body = l (int64 i, bool go, float[N,3] s, float[N,3] r)
      => (bool again, float[N,3] s2, float[N,3] r2) {
    again = Identity(go)
    s2 = Div(s, r)
    r2 = Relu(r)
  }>
}"""
FUNCTION = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
g (float[3] x) => (float[3] y) { y = local.Leak<slope = 0.5, other = 0.1>(x) }
<domain: "local", opset_import: ["" : 18]>
Leak <slope, other> (a) => (b) { inner = Neg(a) b = LeakyRelu<alpha: float = @slope>(inner) }"""


def disguised(model, seed=0):
    """With other interior names, and nodes, weights and attributes in another order."""
    copy, rng = onnx.ModelProto(), random.Random(seed)
    copy.CopyFrom(model)
    kept = {"", *(value.name for value in (*copy.graph.input, *copy.graph.output))}
    names = {}

    def renamed(name):
        return name if name in kept else names.setdefault(name, f"v{rng.getrandbits(48)}")

    nodes = list(all_nodes(copy.graph))
    inner = [a.g for node in nodes for a in node.attribute if a.HasField("g")]
    for node in nodes:
        node.input[:], node.output[:] = map(renamed, node.input[:]), map(renamed, node.output[:])
        node.name = f"n{rng.random()}"
        node.attribute.sort(key=lambda _: rng.random())
    for graph in (*inner, copy.graph):
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = renamed(value.name)
        graph.node.sort(key=lambda _: rng.random())
        graph.initializer.sort(key=lambda _: rng.random())
    return copy


def stack(layers, activation=lambda _: "Relu"):
    steps = [
        f"m{i} = MatMul(h{n}, w{i}) h{n + 1} = {activation(i)}(m{i})" for n, i in enumerate(layers)
    ]
    body = f"{' '.join(steps)} y = Identity(h{len(layers)})"
    weights = {f"w{i}": np.full((4, 4), i, np.float32) for i in layers}
    return parse(f"g (float[N,4] h0) => (float[N,4] y) {{ {body} }}", **weights)


def summary(changes):
    return [(c.kind, c.name, c.before is not None, c.after is not None) for c in changes]


@pytest.mark.parametrize("seed", range(5))
def test_names_and_order_are_no_difference(seed):
    assert diff(parse(BRANCHES), disguised(parse(BRANCHES), seed)) == []


@st.composite
def tangles(draw):
    """Few operators and few constants, so that many nodes look alike. Some are dead."""
    names, lines = ["x", "one", "uno", "two"], []
    for index in range(draw(st.integers(1, 12))):
        op = draw(st.sampled_from(["Neg", "Sub"]))
        inputs = [draw(st.sampled_from(names)) for _ in range(1 + (op == "Sub"))]
        lines.append(f"t{index} = {op}({', '.join(inputs)})")
        names.append(f"t{index}")
    weights = "<float one = {1}, float uno = {1}, float two = {2}>"
    return f"g (float x) => (float y) {weights} {{ {' '.join(lines)} y = Abs({names[-1]}) }}"


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(tangles(), st.integers(0, 9))
def test_any_graph_equals_its_disguise_and_not_its_mutant(text, seed):
    assert diff(parse(text), disguised(parse(text), seed)) == []
    assert diff(parse(text), disguised(parse(text.replace("Abs(", "Exp(")), seed))


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("Sub(a, b)", "Sub(b, x)", "node"),
        ("Div(s, r)", "Div(r, s)", "node"),
        ("Relu(r)", "Tanh(r)", "node"),
        ("float[N,3] s2, float[N,3] r2", "float[N,3] r2, float[N,3] s2", "node"),
        ("float[N,3] s, float[N,3] r", "float[N,3] r, float[N,3] s", "node"),
        ("z, last = Loop", "last, z = Loop", "interface"),
        ('Loop(n, "",', "Loop(n, c,", "node"),
        ("deader = Abs(dead_too)", "", "node"),
        ("value_float = 2.0", "value_float = 3.0", "weight"),
        ("spare = {5}", "spare = {6}", "weight"),
        ("float[N,3] x", "float[1,3] x", "interface"),
        ("bool c, int64 n", "int64 n, bool c", "interface"),
        ("(float[N,3] y, float[N,3] z)", "(float[N,3] y)", "interface"),
    ],
)
def test_each_real_change_shows(old, new, kind):
    changes = diff(parse(BRANCHES), disguised(parse(BRANCHES.replace(old, new))))
    assert kind in {change.kind for change in changes}


def test_swapped_branches_differ():
    swapped = BRANCHES.replace("then_", "@").replace("else_", "then_").replace("@", "else_")
    assert diff(parse(BRANCHES), parse(swapped))


def test_a_renamed_input_is_one_change():
    text = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
    (change,) = diff(parse(text), parse(text.replace("x", "image")))
    assert (change.before, change.after) == ("input x: float[3]", "input image: float[3]")


def test_opsets_and_metadata():
    text = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
    newer = parse(text, opset=21)
    newer.metadata_props.add(key="labels", value="cat")
    assert summary(diff(parse(text), newer)) == [
        ("opset", "opset ai.onnx", True, True),
        ("metadata", "metadata labels", False, True),
    ]


def test_the_size_of_a_change_in_a_weight():
    text, weight = "g (float[20] x) => (float[20] y) { y = Add(x, w) }", np.full(20, 2, np.float32)
    other = weight.copy()
    other[[3, 7]] = 2.5, 1.9
    (change,) = diff(parse(text, w=weight), parse(text, w=other))
    assert change.name == "w" and "float[20]" in change.after
    assert change.detail == "2 of 20 values differ, by up to 0.5 (25.00% of the largest)"


def test_nan_equals_itself_and_zeros_have_signs():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {nan, 0.0}> { y = Add(x, w) }"
    assert diff(parse(text), parse(text)) == []
    assert summary(diff(parse(text), parse(text.replace("0.0", "-0.0")))) == [
        ("weight", "w", True, True)
    ]


def test_a_weight_that_takes_its_neighbours_numbers_is_no_rewiring():
    text = (
        "g (float x) => (float y) <float a = {%d}, float b = {%d}> { t = Add(x, a) y = Add(t, b) }"
    )
    changes = diff(parse(text % (0, 1)), parse(text % (1, 2)))
    assert sorted(summary(changes)) == [("weight", "a", True, True), ("weight", "b", True, True)]


@pytest.mark.parametrize("gone", [0, 4, 9])
def test_a_removed_layer_leaves_the_others_paired(gone):
    changes = diff(stack(range(10)), disguised(stack([i for i in range(10) if i != gone])))
    assert [c.name for c in changes if c.kind == "weight"] == [f"w{gone}"]
    assert sum(c.kind == "node" for c in changes) <= 3


def test_changed_operators_do_not_spread_to_their_users():
    changed = stack(range(10), lambda i: "Tanh" if i in (2, 6) else "Relu")
    changes = diff(stack(range(10)), disguised(changed))
    assert [("Relu" in c.before, "Tanh" in c.after) for c in changes] == [(True, True)] * 2


def test_a_long_chain_of_equal_nodes():
    def chain(odd):
        body = " ".join(f"t{i + 1} = {'Abs' if i in odd else 'Neg'}(t{i})" for i in range(3000))
        return parse(f"g (float t0) => (float t3000) {{ {body} }}")

    assert len(diff(chain(()), disguised(chain((1000, 2000))))) <= 6


def test_local_functions():
    assert diff(parse(FUNCTION), parse(FUNCTION.replace("inner", "other_name"))) == []
    assert len(diff(parse(FUNCTION), parse(FUNCTION.replace("Neg", "Abs")))) == 1
    assert len(diff(parse(FUNCTION), parse(FUNCTION.replace("@slope", "@other")))) == 1


def test_sparse_weights():
    def model(index):
        made = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
        values = onnx.numpy_helper.from_array(np.ones(1, np.float32), "w")
        indices = onnx.numpy_helper.from_array(np.array([index]))
        made.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
        return made

    assert diff(model(1), model(1)) == []
    assert summary(diff(model(1), model(2))) == [("weight", "w", True, True)]


def test_where_weights_are_stored_is_no_difference(save, tmp_path):
    text = "g (float[600] x) => (float[600] y) { y = Add(x, w) }"
    save(parse(text, w=(600,)), save_as_external_data=True, location="w.bin")
    assert diff(tmp_path / "model.onnx", parse(text, w=(600,))) == []
    (tmp_path / "w.bin").unlink()
    with pytest.raises(GraphoptError, match=r"model\.onnx.*w\.bin is missing"):
        diff(tmp_path / "model.onnx", parse(text, w=(600,)))


def test_the_command(command, save):
    a, b = save(BRANCHES, "a.onnx"), save(disguised(parse(BRANCHES)), "b.onnx")
    assert command("diff", a, b).lines == ["no differences"]
    c = save(BRANCHES.replace("Relu(r)", "Tanh(r)"), "c.onnx")
    told = command("diff", a, c, expect=1)
    assert told.lines == ["nodes: 1 changed", "- r2 = Relu(r)", "+ r2 = Tanh(r)"]
    assert "gone.onnx" in command("diff", a, "gone.onnx", expect=2).err


def test_the_counters_of_nested_loops_are_told_apart():
    text = """g (int64 n) => (int64[?,?] y) {
      y = Loop(n, "") <body = a (int64 i, bool go) => (bool on, int64[?] row) {
        on = Identity(go)
        row = Loop(n, "") <body = b (int64 j, bool stay) => (bool more, int64 cell) {
          more = Identity(stay)
          cell = Neg(i)
        }>
      }>
    }"""
    assert diff(parse(text), disguised(parse(text))) == []
    assert summary(diff(parse(text), parse(text.replace("Neg(i)", "Neg(j)")))) == [
        ("node", "cell", True, True)
    ]
