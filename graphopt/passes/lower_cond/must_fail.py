"""Proves that a branch can't be taken on any input that the model accepts."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

from graphopt.ir import dims
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.shapes import Analysis
from graphopt.passes.lower_cond.branches import branches, is_if
from graphopt.passes.lower_cond.conditions import known_outcome

_MAX_STEPS = 400  # nodes inferred for one branch, so that a model of many Ifs takes linear time


def must_fail(branch: Graph, analysis: Analysis, needed: set[Node]) -> bool:
    """Whether a node in the branch, or a later one that gets its results, must fail."""
    if _holds_failure(branch, needed):
        return True
    trial = _Trial(branch, analysis, needed)
    try:
        return trial.fails()
    finally:
        trial.undo()


def _holds_failure(branch: Graph, needed: set[Node]) -> bool:
    """Shape inference at load time refuses such a node too, so none may stay behind."""
    return any(
        node.must_fail or (is_if(node) and all(_holds_failure(s, needed) for s in node.subgraphs))
        for node in branch.nodes
        if node in needed
    )


class _Trial:
    """Supposes that the branch is taken, and infers what follows from its shapes."""

    def __init__(self, branch: Graph, analysis: Analysis, needed: set[Node]) -> None:
        assert branch.owner is not None
        self.branch, self.analysis, self.needed = branch, analysis, needed
        self.assumed = [(branch.owner.inputs[0], branch is branches(branch.owner)[0])]
        self.steps, self.serial = _MAX_STEPS, count()
        self.waiting: dict[Graph, list[tuple[int, int, Node]]] = defaultdict(list)
        self.queued: set[Node] = set()
        self.saved_values: dict[Value, tuple[Any, ...]] = {}
        self.saved_nodes: dict[Node, tuple[bool, bool]] = {}

    def fails(self) -> bool:
        taken = self.branch
        while (owner := taken.owner) is not None and is_if(owner):
            self._take(taken, owner)
            if self._run(owner.graph):
                return True
            if owner.graph.sink not in self.queued:
                break  # any failure further out is the enclosing branch's own
            taken = owner.graph
        return False

    def undo(self) -> None:
        for value, saved in self.saved_values.items():
            value.dtype, value.shape, value.elements, value.container = saved
        for node, flags in self.saved_nodes.items():
            node.must_fail, node.suspect = flags

    def _run(self, graph: Graph) -> bool:
        """Infer the waiting nodes of a graph. Returns whether one of them fails."""
        waiting = self.waiting[graph]
        while waiting and self.steps > 0:
            node = heapq.heappop(waiting)[2]
            self.steps -= 1
            if self._node_fails(node) and node in self.needed:
                return True
        return False

    def _node_fails(self, node: Node) -> bool:
        if is_if(node):
            outcome = known_outcome(node, self.assumed)
            sides = branches(node) if outcome is None else [branches(node)[not outcome]]
            sound = [side for side in sides if not self._run(side)]
            if len(sound) == 1:
                self._take(sound[0], node)
            return not sound
        if node.subgraphs:
            return False
        self.saved_nodes.setdefault(node, (node.must_fail, node.suspect))
        self._save(node.outputs)
        if self.analysis.refine(node):
            self._wake(node.outputs)
        return node.must_fail

    def _take(self, branch: Graph, owner: Node) -> None:
        for outer, inner in zip(owner.outputs, branch.outputs, strict=False):
            if _says_more(inner, outer):
                self._save([outer])
                outer.shape, outer.elements = inner.shape, None
                self._wake([outer])

    def _save(self, values: Iterable[Value]) -> None:
        for v in values:
            self.saved_values.setdefault(v, (v.dtype, v.shape, v.elements, v.container))

    def _wake(self, values: Iterable[Value]) -> None:
        for value in values:
            for user in value.uses:
                for node in _with_owners(user, value.graph):
                    if node not in self.queued and not node.is_sink:
                        entry = node.position, next(self.serial), node
                        heapq.heappush(self.waiting[node.graph], entry)
                    self.queued.add(node)


def _says_more(inner: Value, outer: Value) -> bool:
    if inner.shape is None or outer.shape is None:
        return inner.shape is not None
    return any(
        dims.static([a]) and not dims.static([b])
        for a, b in zip(inner.shape, outer.shape, strict=False)
    )


def _with_owners(user: Node, home: Graph) -> list[Node]:
    """The user, and each node around it up to the one in `home`."""
    chain = [user]
    while chain[-1].graph is not home and (owner := chain[-1].graph.owner) is not None:
        chain.append(owner)
    return chain
