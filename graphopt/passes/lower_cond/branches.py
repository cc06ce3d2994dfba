"""The two branches of a conditional, and moving their contents out."""

from collections import Counter
from functools import cached_property

from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.rewriter import Rewriter


def branches(node: Node) -> tuple[Graph, Graph]:
    """The true side, then the false side."""
    return node.attrs["then_branch"], node.attrs["else_branch"]


def is_if(node: Node) -> bool:
    """Whether the node is an If, and well formed."""
    if node.op != "If" or node.suspect or len(node.inputs) != 1 or len(node.subgraphs) != 2:
        return False
    return all(
        len(side.outputs) == len(node.outputs) and not side.inputs for side in node.subgraphs
    )


def is_editable(node: Node) -> bool:
    """Whether the node is an If, and all that it holds may move."""
    if not is_if(node) or any(value.pinned for value in (*node.inputs, *node.outputs)):
        return False
    return not any(side.sparse for side in node.subgraphs)


class Lifter:
    """Moves nodes and constants from a branch to the graph around it, within an edit."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter

    def lift_all(self, branch: Graph) -> None:
        items: list[Node | Value] = [*branch.initializers, *branch.nodes]
        for item in items:
            self.lift(item)

    def speculate(self, branch: Graph) -> None:
        """Lift a branch that will now always run. Its declared shapes held only when taken."""
        for value in branch.values():
            value.declared = None
        self.lift_all(branch)

    def lift(self, item: Node | Value) -> None:
        parent = item.graph.parent
        assert parent is not None
        self.rewriter.move(item, parent)
        if isinstance(item, Node):
            self.name_apart(item)
        self.rewriter.release(*(item.outputs if isinstance(item, Node) else [item]))

    @cached_property
    def _node_names(self) -> Counter[str]:
        return Counter(node.name for node in self.rewriter.model.walk())

    def name_apart(self, node: Node) -> None:
        """Two nodes may share a name in two branches, but not in one graph."""
        names, stem = self._node_names, node.name
        if not stem or names[stem] <= 1:
            return
        names[stem] -= 1
        suffix = names[stem]
        while f"{stem}_{suffix}" in names:
            suffix += 1
        node.name = f"{stem}_{suffix}"
        names[node.name] = 1
