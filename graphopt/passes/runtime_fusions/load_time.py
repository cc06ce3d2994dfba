"""Keeps the patterns that a runtime fuses as it loads a model, but only in one exact spelling."""

from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.target import Fusion, Target
from graphopt.passes.fuse.normalization import match_normalization
from graphopt.passes.matching import uniform

# Softmax(q @ k / c + (1 - Cast(Unsqueeze(Unsqueeze(mask)))) * far), from the softmax backwards:
# which input leads on, and the operator that made it.
_TO_SCORES = ((0, "Add"), (0, "Div"), (0, "MatMul"))
_TO_QUERIES = (*_TO_SCORES, (0, "Transpose"), (0, "Reshape"), (0, "Add"), (0, "MatMul"))
_TO_MASK = ((0, "Add"), (1, "Mul"), (0, "Sub"), (1, "Cast"), (0, "Unsqueeze"), (0, "Unsqueeze"))
_LAST_OPSET = 12


def pin_attentions(model: Model, target: Target) -> None:
    """No rule may then fold the scale into a weight, or shorten the way of the mask."""
    if not target.fuses(Fusion.BERT_ATTENTION) or model.opset > _LAST_OPSET:
        return
    for node in model.graph.nodes:
        if node.op == "Softmax" and node.attrs.get("axis") == 3 and _follow(node, _TO_QUERIES):
            mask = _follow(node, _TO_MASK)
            for value in (*_follow(node, _TO_SCORES), *mask) if mask else ():
                value.pinned = True


def pin_idle_gains(model: Model, target: Target) -> None:
    """A gain of 1 or a bias of 0 does nothing, but a normalization is not recognized without it."""
    for node in model.graph.nodes if target.fuses(Fusion.NORMALIZATION) else ():
        gain = node.output.only_user if node.op in ("Div", "Mul") and not node.suspect else None
        while gain is not None and gain.op == "Cast":
            gain = gain.output.only_user
        if gain is None or gain.op != "Mul":
            continue
        bias = gain.output.only_user
        is_idle = _holds(gain, 1) or (bias is not None and bias.op == "Add" and _holds(bias, 0))
        found = match_normalization(node) if is_idle else None
        if found is not None and found.axes == [(node.output.rank or 0) - 1]:
            gain.output.pinned |= model.opset < (17 if found.centred else 23)


def _holds(node: Node, number: float) -> bool:
    """Whether an operand is a vector of this number. Exporters share such ones by Identity."""
    sources = (copy.inputs[0] if (copy := x.made_by("Identity")) else x for x in node.inputs)
    return any(value.rank == 1 and uniform(value) == number for value in sources)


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
