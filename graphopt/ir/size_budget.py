"""What an edit would save or add, in nodes and in bytes."""

from collections import Counter
from collections.abc import Iterable

from graphopt.ir.graph import ABSENT, Model, Node, Value

_LOOKAHEAD = 64  # nodes; beyond that an edit has paid off anyway
_SLACK = 64  # bytes that an edit may always add: about what a node takes
_EDIT_SHARE = 1 / 2048  # of the weights, for one edit
_TOTAL_SHARE, _TOTAL_SLACK = 0.015, 3072  # for all edits; the contract allows 2% and 4 KiB


def freed_by(replaced: Iterable[Value]) -> tuple[list[Node], list[Value]]:
    """The nodes and constants that would go if nothing used these values any more."""
    pending = list(replaced)
    gone, lost = set(pending), Counter[Value]()
    nodes: list[Node] = []
    constants: list[Value] = []
    while pending and len(nodes) < _LOOKAHEAD:
        value = pending.pop()
        node = value.producer
        if value.tensor is not None:
            constants.append(value)
        elif node is not None and node not in nodes:
            if any(output.uses and output not in gone for output in node.outputs):
                continue
            nodes.append(node)
            for given in dict.fromkeys(node.inputs):
                lost[given] += 1
                if given is not ABSENT and lost[given] == len(given.uses) and given not in gone:
                    gone.add(given)
                    pending.append(given)
    return nodes, constants


class Budget:
    """Keeps the file from growing. The limit per edit is what binds, and a rerun has the same."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.per_edit = _SLACK
        self.left: int | None = None

    def measure(self) -> None:
        tensors = [v.tensor or v.default for graph in self.model.graphs() for v in graph.values()]
        size = sum(tensor.nbytes for tensor in tensors if tensor is not None)
        self.per_edit = _SLACK + int(size * _EDIT_SHARE)
        if self.left is None:
            self.left = _TOTAL_SLACK + int(size * _TOTAL_SHARE)

    def growth(self, added: int, replaced: Iterable[Value]) -> int | None:
        """By how much `added` bytes of constants would grow the file; None if by too much."""
        if added <= _SLACK // 2:
            return 0
        nodes, constants = freed_by(replaced)
        freed = sum(value.tensor.stored_bytes for value in constants if value.tensor is not None)
        freed += sum(len(v.name) for node in nodes for v in (*node.inputs, *node.outputs))
        growth = max(0, added - freed)
        return growth if growth <= min(self.per_edit, self.left or 0) else None

    def spend(self, growth: int) -> None:
        self.left = (self.left or 0) - growth
