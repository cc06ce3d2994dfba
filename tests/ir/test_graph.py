"""Values, nodes, graphs, and which nodes a value needs."""

import pytest

from graphopt.errors import GraphoptError
from graphopt.ir.graph import ABSENT
from graphopt.ir.needs import needed_nodes
from tests.harness import loaded

BRANCHING = """g (float[2] x, bool c) => (float[2] y, float[2] out) {
    out = Exp(x) square = Mul(out, out) once = Neg(square) idle = Abs(x) lone = Cos(x)
    y = If(c) <then_branch = t () => (p) { unused = Sin(idle) p = Add(once, lone) },
               else_branch = e () => (q) { q = Clip(x, "", "") }> }"""


@pytest.fixture
def v():
    return loaded(BRANCHING)[1]


def names(nodes):
    return {node.output.name for node in nodes if not node.is_sink}


def test_uses_follow_the_inputs(v):
    square = v["square"].producer
    assert v["out"].uses[square] == 2
    square.connect([v["x"], ABSENT])
    assert square not in v["out"].uses
    assert (v["x"].uses[square], ABSENT.uses) == (1, {})
    assert [square.input(place) for place in range(3)] == [v["x"], None, None]


def test_only_made_by_means_that_the_producer_dies_with_its_user(v):
    assert v["square"].only_made_by("Add", "Mul") is v["square"].producer
    assert v["square"].only_made_by("Add") is None
    assert v["out"].made_by("Exp") and not v["out"].only_made_by("Exp")
    assert v["y"].only_user is None
    assert v["once"].only_user and not v["once"].only_made_by("Neg")  # it is in a branch


def test_no_rule_sees_through_a_pinned_value_or_a_suspect_node(v):
    v["square"].pinned = v["once"].producer.suspect = True
    assert [v["square"].made_by("Mul"), v["square"].only_user] == [None, None]
    assert v["once"].made_by("Neg") is None


def test_a_subgraph_uses_outer_values_directly(v):
    main, then = v["x"].graph, v["p"].graph
    assert {value.name for value in then.captures()} == {"idle", "once", "lone"}
    assert {value.name for value in v["y"].producer.reads()} == {"c", "idle", "once", "lone", "x"}
    assert [then.sees(main), main.sees(then), then.sees(v["q"].graph)] == [True, False, False]


def test_sorting_puts_producers_first_and_else_keeps_the_order():
    rewriter, v = loaded("""g (float[2] x, bool c) => (y, b) { b = Abs(x)
        y = If(c) <then_branch = t () => (p) { p = Neg(a) },
                   else_branch = e () => (q) { q = Neg(x) }>
        a = Exp(x) }""")
    assert [node.op for node in rewriter.model.graph.nodes] == ["Abs", "Exp", "If"]
    assert v["a"].producer.position < v["p"].producer.position < v["y"].producer.position


def test_a_cycle_is_an_error():
    with pytest.raises(GraphoptError, match="cycle"):
        loaded("g (float[2] x) => (y) { a = Add(x, y) y = Neg(a) }")


def test_a_fresh_name_was_never_used_in_any_graph():
    model = loaded(BRANCHING)[0].model
    assert [model.fresh_name(stem) for stem in ("p", "p", "p_1", "z")] == [
        "p_1",
        "p_2",
        "p_1_1",
        "z",
    ]


def test_an_operator_of_another_domain_is_not_taken_for_ours():
    _, v = loaded("""<ir_version: 10, opset_import: ["" : 18, "vendor" : 1]>
        g (float[2] x) => (y) { y = vendor.Relu(x) }""")
    assert (v["y"].producer.op, v["y"].made_by("Relu")) == ("vendor.Relu", None)


def test_needed_nodes(v):
    through_if = {"y", "p", "q", "once", "square", "out", "lone"}
    assert names(needed_nodes([v["y"]])) == through_if
    assert names(needed_nodes([v["y"]], whole_subgraphs=True)) == through_if | {"idle"}
    assert names(needed_nodes([v["once"]], given={v["out"], v["once"]})) == {"once", "square"}
    assert needed_nodes([v["x"]]) == set()
