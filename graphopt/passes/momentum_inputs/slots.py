"""What an optimizer node does to which variable."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from graphopt.ir import dims, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.passes import Fault
from graphopt.passes.variable_format.copies import root_of, scope_of
from graphopt.passes.variable_format.state import states

_OPTIMIZERS = frozenset(facts.ops_with(Trait.OPTIMIZER))
_ACCUMULATORS = {"Momentum": 1, "Adagrad": 1, "Adam": 2}


class Slot(NamedTuple):
    """One of the tensors that a node updates: places among the node's inputs and outputs."""

    tensor: int
    gradient: int
    accumulators: tuple[int, ...]
    results: tuple[int, ...]  # the new tensor, then the new accumulators

    @property
    def operands(self) -> tuple[int, ...]:
        return self.tensor, self.gradient, *self.accumulators


@dataclass
class Variable:
    value: Value
    optimizer: str | None = None
    accumulators: list[Value] = field(default_factory=list)


def optimizers(model: Model) -> list[Node]:
    if facts.TRAINING_DOMAIN not in model.opsets:
        return []
    return [node for node in model.walk() if node.op in _OPTIMIZERS]


def slots(node: Node) -> list[Slot]:
    """The inputs are rate, step, n tensors, n gradients, and n of each accumulator.

    There are no slots if the numbers of inputs and outputs don't fit that.
    """
    kinds = _ACCUMULATORS[node.op_type]
    count, rest = divmod(len(node.inputs) - 2, 2 + kinds)
    if rest or len(node.outputs) != count * (1 + kinds) or not all(v.name for v in node.inputs):
        return []
    return [
        Slot(
            2 + index,
            2 + count + index,
            tuple(range(2 + 2 * count + index, len(node.inputs), count)),
            tuple(range(index, len(node.outputs), count)),
        )
        for index in range(count)
    ]


def stored(node: Node, place: int) -> Value:
    """The value that an input is a copy of, in whatever layout."""
    return root_of(node.inputs[place], scope_of(node.graph))


def variables(model: Model) -> list[Variable]:
    """All that training assigns to. An accumulator is listed under its variable alone."""
    found = {value: Variable(value) for value in states(model)}
    for node in optimizers(model):
        for slot in slots(node):
            value = stored(node, slot.tensor)
            variable = found.setdefault(value, Variable(value))
            variable.optimizer = node.op_type
            variable.accumulators += [stored(node, place) for place in slot.accumulators]
    accumulators = {value for variable in found.values() for value in variable.accumulators}
    return [variable for value, variable in found.items() if value not in accumulators]


def faults(model: Model) -> list[Fault]:
    """For a model whose shapes are inferred."""
    return [fault for node in optimizers(model) for fault in node_faults(node)]


def node_faults(node: Node) -> Iterator[Fault]:
    if not slots(node):
        counts = f"{len(node.inputs)} inputs and {len(node.outputs)} outputs"
        yield Fault(node.label, f"the {node.op_type} node {node.label!r} can't have {counts}")
    for slot in slots(node):
        wanted = dims.static(node.inputs[slot.tensor].shape)
        for place in slot.accumulators:
            shape = dims.static(node.inputs[place].shape)
            if shape is None or wanted is None or shape == wanted:
                continue
            name, variable = stored(node, place).name, stored(node, slot.tensor).name
            fit = "is another" if sorted(shape) == sorted(wanted) else "fits no"
            yield Fault(
                name,
                f"the accumulator {name!r} has the shape {list(shape)}, which {fit} permutation "
                f"of {list(wanted)}, the shape of its variable {variable!r}",
            )
