import numpy as np
import pytest

from graphopt.ir.log import Log
from graphopt.ir.rules import rule
from graphopt.ir.to_proto import model_to_proto
from tests.harness import assert_text, loaded, untyped_sketch

X = "float[N,4] x"


@rule("Neg")
def cancel(node, build):
    inner = node.inputs[0].made_by("Neg")
    return inner and inner.inputs[0]


@rule("Abs")
def spell_abs(node, build):
    return build.Max(node.inputs[0], build.Neg(node.inputs[0]))


def rewritten(body, *rules, log=None, outputs="y", **weights):
    rewriter, _ = loaded(untyped_sketch(X, body, outputs, **weights), log)
    rewriter.apply(rules)
    return model_to_proto(rewriter.model)


@pytest.mark.parametrize(
    ("before", "outputs", "after"),
    [
        ("a = Neg(x) b = Neg(a) y = Add(b, b)", "y", "y = Add(x, x)"),
        ("a = Neg(x) b = Neg(a) y = Add(a, b)", "y", "y = Add(Neg(x), x)"),
        ("e = Exp(x) a = Neg(e) y = Neg(a)", "y", "y = Exp(x)"),
        ("a = Neg(x) y = Neg(a)", "y", "y = Identity(x)"),
        ("z = Exp(x) a = Neg(z) y = Neg(a)", "y, z", "z = Exp(x)  y = Identity(z)"),
    ],
)
def test_users_move_over_and_inputs_and_outputs_keep_their_names(before, outputs, after):
    assert_text(rewritten(before, cancel, outputs=outputs), after)


def test_new_nodes_are_rewritten_too():
    result = rewritten("a = Neg(x) y = Abs(a)", cancel, spell_abs)
    assert_text(result, "y = Max(Neg(x), x)")


def test_a_new_node_inherits_the_names_of_what_it_replaces():
    nodes = rewritten("[size] a = Abs(x) y = Exp(a)", spell_abs).graph.node
    assert [(n.name, *n.output) for n in nodes if n.op_type == "Max"] == [("size", "a")]


def test_a_rule_that_gives_up_leaves_nothing_behind():
    @rule("Abs")
    def give_up(node, build):
        build.Mul(node.inputs[0], np.float32(2))

    log = Log()
    result = rewritten("y = Abs(x)", give_up, log=log)
    assert_text(result, "y = Abs(x)")
    assert not result.graph.initializer and not log.edits


def test_a_detailed_log_says_what_went_and_what_came():
    log = Log(detailed=True)
    rewritten("[size] y = Abs(x)", spell_abs, log=log)
    (edit,) = log.edits
    assert (edit.rule, edit.anchor, edit.node) == ("spell_abs", "y", "size")
    assert [[node.op for node in side] for side in (edit.removed, edit.added)] == [
        ["Abs"],
        ["Neg", "Max"],
    ]


@pytest.mark.parametrize(
    ("keywords", "anchors"),
    [
        ({}, ["a", "y"]),
        ({"limit": 1}, ["a"]),
        ({"limit": 0}, []),
        ({"banned": {("spell_abs", "a")}}, ["y"]),
        ({"banned": {("spell_abs", "")}}, []),
    ],
)
def test_the_log_holds_edits_back(keywords, anchors):
    log = Log(**keywords)
    result = rewritten("a = Abs(x) y = Abs(a)", spell_abs, log=log)
    assert [edit.anchor for edit in log.edits] == anchors
    assert [node.op_type for node in result.graph.node].count("Max") == len(anchors)


def test_a_rule_waits_for_its_opset():
    assert_text(rewritten("y = Abs(x)", rule("Abs", since=19)(spell_abs.rewrite)), "y = Abs(x)")


def test_rules_that_undo_each_other_stop():
    swap = rule("Add")(lambda node, build: build.Add(*node.inputs[::-1]))
    assert_text(rewritten("y = Add(x, x)", swap), "y = Add(x, x)")


@rule("Exp")
def fold(node, build):
    return build.constant(np.exp(node.inputs[0].array))


def test_an_edit_may_not_grow_the_file():
    assert_text(rewritten("e = Exp(w) y = Max(x, e)", fold, w=(99, 4)), "y = Max(x, float[99,4])")
    shared = rewritten("e = Exp(w) y = Max(e, w)", fold, w=(99, 4))
    assert_text(shared, "t1 = float[99,4]  y = Max(Exp(t1), t1)")


@pytest.mark.parametrize(
    "guard",
    [
        lambda rewriter, v: rewriter.protect(v["w"]),
        lambda rewriter, v: setattr(v["e"], "pinned", True),
        lambda rewriter, v: setattr(v["e"].producer, "suspect", True),
    ],
    ids=["protected", "pinned", "suspect"],
)
def test_what_is_guarded_stays(guard):
    rewriter, v = loaded(untyped_sketch(X, "e = Exp(w) y = Max(x, e)", w=(4,)))
    guard(rewriter, v)
    rewriter.apply([fold])
    assert_text(model_to_proto(rewriter.model), "y = Max(x, Exp(float[4]))")


def test_an_edit_by_hand_removes_what_only_a_dropped_subgraph_read():
    body = """e = Exp(x) y = If(true) <then_branch = t () => (p) { p = Mul(e, w) },
        else_branch = f () => (q) { q = Neg(x) }>"""
    rewriter, v = loaded(untyped_sketch(X, body, w=(4,)))
    with rewriter.edit("take_else", v["y"]):
        rewriter.move(v["q"].producer, v["y"].graph)
        rewriter.replace(v["y"], v["q"])
    result = model_to_proto(rewriter.model)
    assert_text(result, "y = Neg(x)")
    assert not result.graph.initializer
    assert [edit.rule for edit in rewriter.log.edits] == ["take_else"]
