"""Which of the model's outputs each node leads to."""

from collections.abc import Iterable

from graphopt.ir.graph import Model, Node, Value


def outputs_reached(model: Model) -> dict[Node, int]:
    """With a bit for each output. The graphs must be sorted."""
    reached: dict[Node, int] = {}

    def through(value: Value, user: Node) -> int:
        if not user.is_sink:
            return reached.get(user, 0)
        owner = user.graph.owner
        if owner is None:
            return sum(1 << place for place in user.places(value))
        if owner.op == "If":
            return from_any(owner.outputs[place] for place in user.places(value))
        return reached.get(owner, 0)

    def from_any(values: Iterable[Value]) -> int:
        bits = 0
        for value in values:
            for user in value.uses:
                bits |= through(value, user)
        return bits

    for node in sorted(model.graph.walk(), key=lambda node: -node.position):
        reached[node] = from_any(node.outputs)
    return reached
