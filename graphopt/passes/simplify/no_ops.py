"""Nodes that give back their input."""

import math

from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.target import Quirk
from graphopt.passes.matching import (
    either_order,
    fits_into,
    same_shape,
    sign_of_zero_matters,
    uniform,
)
from graphopt.passes.reshaping import is_view, reshaped

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0}


@rule("Identity", "Concat", "Sum", "Mean", "Max", "Min")
def drop_identity(node: Node, _build: Builder) -> Value | None:
    """Identity(x) -> x, and so for the operators that join a list of one."""
    return node.inputs[0] if len(node.inputs) == 1 else None


@rule("Dropout", since=7)
def drop_dropout(node: Node, _build: Builder) -> Value | None:
    training = node.input(2)
    if any(mask.uses for mask in node.outputs[1:]):
        return None
    return node.inputs[0] if training is None or training.scalar is False else None


@rule(*facts.VIEWS, "Expand", "Tile", "Split", "Transpose")
def drop_same_shape(node: Node, _build: Builder) -> Value | None:
    """These change nothing if they don't change the shape."""
    if len(node.outputs) != 1 or (node.op == "Transpose" and not is_view(node)):
        return None
    return node.inputs[0] if same_shape(node.inputs[0], node.output) else None


@rule("Slice")
def drop_whole_slice(node: Node, _build: Builder) -> Value | None:
    steps = facts.ints(node, "steps", (1,))
    forward = steps is not None and all(step > 0 for step in steps)
    return node.inputs[0] if forward and same_shape(node.inputs[0], node.output) else None


@rule("Pad")
def drop_empty_pad(node: Node, _build: Builder) -> Value | None:
    pads = facts.ints(node, "pads")
    return node.inputs[0] if pads is not None and not any(pads) else None


@rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def drop_reduction_of_one(node: Node, build: Builder) -> Value | None:
    """Reducing axes of size 1 only reshapes."""
    data, axes = node.inputs[0], facts.ints(node, "axes")
    if not axes or data.shape is None or any(data.shape[axis] != 1 for axis in axes):
        return None
    plain = data.dtype in dtypes.FLOATS and node.op not in ("ReduceMax", "ReduceMin")
    exact = plain or not build.target.has(Quirk.INEXACT_REDUCTIONS)
    return reshaped(build, data, node.output.shape) if exact else None


@rule(*_NEUTRAL)
def drop_neutral_operand(node: Node, _build: Builder) -> Value | None:
    """x + 0, x * 1 and their kin, unless the operand broadcasts x."""
    for x, other in either_order(node):
        number = uniform(other)
        if number != _NEUTRAL[node.op] or not fits_into(other.shape, x.shape):
            continue
        if node.op == "Pow" and x.dtype not in dtypes.FLOATS:
            continue  # it rounds a large integer
        # -0.0 + 0.0 is 0.0.
        clears_sign = isinstance(number, float) and number == 0
        if clears_sign and (math.copysign(1, number) > 0) == (node.op == "Add"):
            return None if sign_of_zero_matters(node.output) else x
        return x
    return None


@rule("Where")
def drop_decided_where(node: Node, _build: Builder) -> Value | None:
    condition, a, b = node.inputs
    choice = True if a is b else uniform(condition)
    if choice is None:
        return None
    kept = a if choice else b
    return kept if all(fits_into(value.shape, kept.shape) for value in node.inputs) else None


@rule(*facts.ops_with(Trait.INVOLUTION), *facts.ops_with(Trait.IDEMPOTENT))
def drop_repeat(node: Node, _build: Builder) -> Value | None:
    """Neg(Neg(x)) -> x, and Relu(Relu(x)) -> Relu(x)"""
    inner = node.inputs[0].made_by(node.op)
    if inner is None:
        return None
    return inner.inputs[0] if Trait.INVOLUTION in facts.traits(node.op) else inner.output
