import pytest

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.review.operators import operators


@pytest.fixture(scope="module")
def known():
    return operators()


def argument(op, name):
    return next(each for each in op.arguments if each.name == name)


def test_every_operator_that_has_facts_has_a_schema(known):
    named = {*facts.ops_with(Trait.NONE), *facts.MUTABLE, *facts.NO_NEED_BUFFER, *facts.RANDOM}
    assert {op for op in named - known.keys() if not op.startswith(facts.OWN_DOMAIN)} == set()


def test_each_mutable_argument_moves_in_the_opset_that_the_facts_name():
    by_opset = {since: operators(since) for since in {s for s, _ in facts.MUTABLE.values()}}
    for op, (since, places) in facts.MUTABLE.items():
        assert by_opset[since][op].since == since, op
        assert by_opset[since][op].arguments[min(places.values())].mutable_since == since, op


def test_arguments(known):
    assert argument(known["Concat"], "inputs").variadic
    assert argument(known["Cast"], "to").form == "dtype"
    assert argument(known["Reshape"], "shape").form == "integer array"
    assert argument(known["TopK"], "K").form == "scalar"
    assert argument(known["Attention"], "K").form == "tensor"
    assert argument(known["CastLike"], "target_type").no_need_buffer
    assert not argument(known["CastLike"], "input").no_need_buffer
    assert argument(known["Slice"], "steps").mutable_since is None
    axes = argument(operators(11)["Squeeze"], "axes")
    assert (axes.role, axes.mutable_since) == ("attribute", 13)


def test_kinds_of_operators(known):
    kinds = [(known[op].base, known[op].composite) for op in ("Conv", "Gelu", "CastLike")]
    assert kinds == [(True, False), (True, True), (False, True)]
    assert known["CastLike"].only_composite


def test_the_command(command):
    assert "reads-selected-rows" in command("ops", "gather").out
    assert "Momentum" in command("ops", "momentum").out
    assert any(line.startswith("Shape ") and "no-need" in line for line in command("ops").lines)
    assert "Softmax" in command("ops", "Sofmax", expect=2).err
