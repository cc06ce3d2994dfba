"""Keeps the attention that a runtime fuses as it loads a model, but only in one exact spelling."""

from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.target import Fusion, Target

# Softmax(q @ k / c + (1 - Cast(Unsqueeze(Unsqueeze(mask)))) * far), from the softmax backwards:
# which input leads on, and the operator that made it.
_TO_SCORES = ((0, "Add"), (0, "Div"), (0, "MatMul"))
_TO_MASK = ((0, "Add"), (1, "Mul"), (0, "Sub"), (1, "Cast"), (0, "Unsqueeze"), (0, "Unsqueeze"))
_LAST_OPSET = 12


def pin_attentions(model: Model, target: Target) -> None:
    """No rule may then fold the scale into a weight, or shorten the way of the mask."""
    if not target.fuses(Fusion.BERT_ATTENTION) or model.opset > _LAST_OPSET:
        return
    for node in model.graph.nodes:
        if node.op == "Softmax" and node.attrs.get("axis") == 3 and not node.suspect:
            scores, mask = _follow(node, _TO_SCORES), _follow(node, _TO_MASK)
            for value in (*scores, *mask) if scores and mask else ():
                value.pinned = True


def _follow(node: Node, path: tuple[tuple[int, str], ...]) -> list[Value]:
    """The values along a path; none if the graph leaves it."""
    values = []
    for place, op in path:
        value = node.input(place)
        if value is None or value.producer is None or value.producer.op != op:
            return []
        values.append(value)
        node = value.producer
    return values
