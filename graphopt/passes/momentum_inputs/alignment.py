"""Brings each optimizer node, and then its accumulators, to the format of its variable."""

from graphopt.ir.builder import Builder
from graphopt.ir.facts import GRADIENT
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.momentum_inputs.repair import repair_accumulators
from graphopt.passes.momentum_inputs.slots import Slot, optimizers, slots, stored
from graphopt.passes.variable_format.copies import Copies
from graphopt.passes.variable_format.layouts import (
    Permutation,
    inverse,
    permutation_between,
    relaid_name,
)
from graphopt.passes.variable_format.state import (
    State,
    states,
    transpose_variable,
)
from graphopt.passes.variable_format.tidy import tidy


def align(rewriter: Rewriter) -> None:
    model = rewriter.model
    if not model.training:
        return
    edits = len(rewriter.log.edits)
    variables = states(model)
    for node in optimizers(model):
        if node.graph.owner is None and node.alive:
            repair_accumulators(rewriter, node, variables)
            _align_node(rewriter, node, variables)
    # An accumulator that several nodes read follows the first, or it would never come to rest.
    for node in optimizers(model):
        for slot in slots(node) if node.graph.owner is None else ():
            for place in slot.accumulators:
                state = variables.pop(stored(node, place), None)
                if state is not None and _is_regular(node, slot):
                    _align_accumulator(rewriter, state, node.inputs[place])
    if len(rewriter.log.edits) > edits:
        tidy(rewriter)


def _align_node(rewriter: Rewriter, node: Node, variables: dict[Value, State]) -> None:
    turns: dict[Slot, Permutation] = {}
    for slot in slots(node):
        variable = stored(node, slot.tensor)
        kept = (variables.get(stored(node, place)) for place in slot.accumulators)
        can_follow = all(state is not None and state.can_change_format for state in kept)
        if variable in variables and can_follow and _is_regular(node, slot):
            perm = _permutation(variable, node.inputs[slot.tensor])
            if perm is not None:
                turns[slot] = perm
    pinned = any(value.pinned for value in node.outputs)
    if not turns or pinned or not rewriter.allows("align_optimizer", node):
        return
    with rewriter.edit("align_optimizer", node) as build:
        inputs = list(node.inputs)
        for slot, perm in turns.items():
            for place in slot.operands:
                inputs[place] = build.Transpose(inputs[place], perm=inverse(perm))
        results = list(build.like(node, inputs).outputs)
        for slot, perm in turns.items():
            for place in slot.results:
                results[place] = _turned_back(build, node.outputs[place], results[place], perm)
        for old, new in zip(node.outputs, results, strict=True):
            rewriter.replace(old, new)


def _turned_back(build: Builder, old: Value, new: Value, perm: Permutation) -> Value:
    if not old.name:
        return new
    new.name = build.model.fresh_name(relaid_name(old))
    if old.shape is not None:
        new.shape = tuple(old.shape[axis] for axis in inverse(perm))
    return build.Transpose(new, perm=perm)


def _align_accumulator(rewriter: Rewriter, state: State, operand: Value) -> None:
    perm = _permutation(state.value, operand)
    if perm and state.can_change_format and rewriter.allows("align_accumulator", state.value):
        with rewriter.edit("align_accumulator", state.value) as build:
            transpose_variable(rewriter, build, state, perm)


def _is_regular(node: Node, slot: Slot) -> bool:
    """Whether the operands have one rank, and the accumulators their variable's shape."""
    tensor, gradient = node.inputs[slot.tensor], node.inputs[slot.gradient]
    # A Gradient node's results have no inferred shape, but they never broadcast.
    derived = gradient.rank is None and gradient.made_by(GRADIENT)
    if tensor.shape is None or not (derived or gradient.rank == tensor.rank):
        return False
    return all(node.inputs[place].shape == tensor.shape for place in slot.accumulators)


def _permutation(variable: Value, copy: Value) -> Permutation | None:
    """What turns a variable into a copy of it, if that is a permutation that changes anything."""
    if copy is variable or copy.rank != variable.rank:
        return None
    layouts = Copies(variable, None).layouts
    if layouts[variable] == layouts[copy]:
        return None
    return permutation_between(layouts[variable], layouts[copy])
