"""The table of operators, against onnx's schemas and against runs."""

import numpy as np
import onnx
import pytest

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from tests.harness import loaded, parse, run, untyped_sketch

NUMBERS = {
    "float": np.float32([-2.5, -0.5, 0, 0.4, 1.5, 3]),
    "int32": np.int32([-3, 0, 1, 6, 6, 7]),
    "bool": np.array([0, 0, 1, 1, 1, 0], bool),
}


def node_of(body, inputs="float[N,4] x", **keywords):
    return loaded(untyped_sketch(inputs, body, **keywords))[1]["y"].producer


def test_each_standard_name_is_an_operator():
    named = {*facts.ops_with(Trait.NONE), *facts.RANDOM, *facts.NO_NEED_BUFFER, *facts.MUTABLE}
    assert [op for op in named if "." not in op and not onnx.defs.has(op)] == []


@pytest.mark.parametrize("op", facts.MUTABLE)
def test_an_argument_becomes_an_input_in_the_stated_opset_and_place(op):
    since, places = facts.MUTABLE[op]
    first = next(iter(places))
    assert first in onnx.defs.get_schema(op, since - 1).attributes
    assert first not in onnx.defs.get_schema(op, since).attributes
    inputs = onnx.defs.get_schema(op, 21).inputs
    assert all(inputs[place].name.lower().endswith(name) for name, place in places.items())


LAWS = {
    Trait.COMMUTATIVE: "y = F(x, z) w = F(z, x)",
    Trait.IDEMPOTENT: "y = F(x) w = F(y)",
    Trait.INVOLUTION: "a = F(x) y = F(a) w = Identity(x)",
    Trait.HOMOGENEOUS: "a = Add(x, x) y = F(a) b = F(x) w = Add(b, b)",
}


@pytest.mark.parametrize(("op", "law"), [(op, t.name) for t in LAWS for op in facts.ops_with(t)])
def test_an_operator_obeys_its_laws(op, law):
    allowed = onnx.defs.get_schema(op, 18).type_constraints[0].allowed_type_strs
    kind = next(kind for kind in NUMBERS if f"tensor({kind})" in allowed)
    body = LAWS[Trait[law]].replace("F", op)
    model = parse(f"g ({kind}[6] x, {kind}[6] z) => (y, w) {{ {body} }}")
    results = run(model, {"x": NUMBERS[kind], "z": np.roll(NUMBERS[kind], 1)})
    np.testing.assert_array_equal(results["y"], results["w"])


def test_what_draws_numbers_or_is_unknown_is_not_deterministic():
    assert facts.RANDOM.isdisjoint(facts.ops_with(Trait.DETERMINISTIC))
    assert facts.traits("vendor.Relu") == Trait.NONE
    body = """y = If(true) <then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { q = Exp(x) }>"""
    assert facts.is_deterministic(node_of(body))
    assert not facts.is_deterministic(node_of(body.replace("Exp", "RandomUniformLike")))


@pytest.mark.parametrize(
    ("body", "opset", "axes"),
    [
        ("y = ReduceSum<axes=[1]>(x)", 12, (1,)),
        ("y = ReduceSum(x, [1])", 13, (1,)),
        ("y = ReduceSum(x)", 13, ("omitted",)),
        ("y = ReduceSum(x, fed)", 13, None),
    ],
)
def test_both_spellings_of_an_argument_read_alike(body, opset, axes):
    node = node_of(body, "float[N,4] x, int64[1] fed", opset=opset)
    assert facts.ints(node, "axes", ("omitted",)) == axes


def test_numbers_and_permutations():
    clip = node_of("y = Clip(x, , 6.0)")
    assert [facts.number(clip, name, -1) for name in ("min", "max")] == [-1, 6]
    assert facts.permutation(node_of("y = Transpose(x)")) == (1, 0)
    assert facts.permutation(node_of("s = Squeeze(x) y = Transpose(s)")) is None
