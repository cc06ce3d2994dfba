"""`foo_grad` is derived from the nodes that `foo` became, so it needs no converter of its own."""

import re

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Value
from graphopt.paddle.bindings import Binding, Dense
from graphopt.paddle.call import Call, Result
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.gradients import backpropagate
from graphopt.paddle.program import GRADIENT
from graphopt.paddle.state import Forward


def forward_type(op_type: str) -> str | None:
    """cross_entropy_grad2 belongs to cross_entropy2."""
    match = re.fullmatch(r"(\w+)_grad(2?)", op_type)
    return match and match[1] + match[2]


def gradient(op: Call, b: Emitter) -> Result:
    operator = op.operator
    # It repeats the attributes of its forward operator, and such inputs and outputs as it needs.
    op.ignore(*operator.attrs, *operator.inputs)
    given = [slot for slot in operator.inputs if slot.endswith(GRADIENT)]
    forward = _forward(op, [name for slot in given for name in operator.inputs[slot]])
    seeds = {}
    for slot in given:
        outputs = forward.outputs.get(slot.removesuffix(GRADIENT), ())
        for output, name in zip(outputs, operator.inputs[slot], strict=False):
            if isinstance(seed := op.state.find(name), Dense):
                seeds[_tensor(output)] = seed.value
    wanted = {
        slot: [_tensor(each) for each in forward.inputs[slot.removesuffix(GRADIENT)]]
        for slot in operator.outputs
    }
    found = backpropagate(b, forward.nodes, seeds, [x for each in wanted.values() for x in each])
    return {slot: [found[x] for x in inputs] for slot, inputs in wanted.items()}


def _forward(op: Call, gradients: list[str]) -> Forward:
    """The gradient of `name` starts with `name@GRAD`. Later operators are undone first."""
    for name in gradients:
        key = forward_type(op.type) or "", name.partition(GRADIENT)[0]
        if records := op.state.forwards.get(key):
            return records.pop() if len(records) > 1 else records[0]
    raise GraphoptError("its forward operator is missing")


def _tensor(binding: Binding) -> Value:
    if not isinstance(binding, Dense):
        raise GraphoptError("the gradient of an array is not supported")
    return binding.value
