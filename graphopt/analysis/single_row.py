"""A model of tables is asked for single rows too, and those wait mostly for nodes to start."""

from collections.abc import Iterable

from graphopt.analysis.time import Estimate
from graphopt.ir import dims, facts
from graphopt.ir.contest import Contest
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Node
from graphopt.targets.speeds import Speeds

_UNNOTICED = 0.04  # a run for one row varies by more than this


class SingleRow:
    """An edit may spend on more nodes what the edits before it have saved."""

    def __init__(self, speeds: Speeds) -> None:
        self._speeds, self._graph, self._before = speeds, Graph(""), 0.0
        self._times: dict[Node, float] = {}

    def look_at(self, model: Model) -> None:
        self._graph, self._times = model.graph, {}
        self._before = self._time(model.graph.nodes) if _has_tables(model.graph.nodes) else 0

    def is_slowed_by(self, contest: Contest) -> bool:
        if not _has_tables(contest.old):
            return False
        old, new = self._time(contest.old), self._time(contest.new)
        if new - old <= (old + self._speeds.run) * _UNNOTICED:
            return False
        # The graph has the nodes of both sides.
        is_main = all(node.graph is self._graph for node in contest.old)
        return not is_main or self._time(self._graph.nodes) - old > self._before

    def _time(self, nodes: Iterable[Node]) -> float:
        return sum(self._times.get(node) or self._first_time(node) for node in nodes)

    def _first_time(self, node: Node) -> float:
        shapes = (value.shape for value in (*node.inputs, *node.outputs))
        rows = {atom: 1 for shape in shapes if shape and (atom := dims.as_atom(shape[0]))}
        self._times[node] = Estimate(self._speeds, rows).of(node)
        return self._times[node]


def _has_tables(nodes: Iterable[Node]) -> bool:
    return any(facts.has(node, Trait.TABULAR) for node in nodes)
