"""Replaces each If that can go only one way by that branch."""

from collections.abc import Iterable

from graphopt.ir.graph import Graph, Node
from graphopt.ir.needs import needed_nodes
from graphopt.passes.lower_cond.branches import Lifter, branches, is_editable
from graphopt.passes.lower_cond.conditions import known_outcome
from graphopt.passes.lower_cond.must_fail import must_fail


class Inliner:
    """Infers shapes as it goes, so that one sweep settles a chain of Ifs that decide each other."""

    def __init__(self, lifter: Lifter) -> None:
        self.lifter, self.rewriter = lifter, lifter.rewriter
        # A runtime may skip the other nodes, failing or not.
        self.needed = needed_nodes(v for root in self.rewriter.model.roots() for v in root.outputs)
        self.edited = False

    def sweep(self, nodes: Iterable[Node]) -> None:
        """The nodes must be in order."""
        for node in list(nodes):
            if not node.alive:
                continue
            if self.edited:
                self.rewriter.analysis.infer(node)
            if self._inline(node) or not node.subgraphs:
                continue
            for graph in node.subgraphs:
                self.sweep(graph.nodes)
            if self.edited and node.alive:
                for graph in node.subgraphs:
                    graph.sort()
                self.rewriter.analysis.infer(node)

    def _inline(self, node: Node) -> bool:
        if not is_editable(node) or node.is_unused:
            return False
        choice = self._choose(node)
        if choice is None or not self.rewriter.allows(choice[0], node):
            return False
        rule, branch = choice
        lifted = dict(branch.nodes)
        with self.rewriter.edit(rule, node):
            self.lifter.lift_all(branch)
            for old, new in zip(node.outputs, list(branch.outputs), strict=True):
                # For an operator that we don't know, this may be the only word on its type.
                if new.producer in lifted and new.shape is None and new.declared is None:
                    new.declared = branch.declared_outputs.get(new.name)
                self.rewriter.replace(old, new)
        self.edited = True
        self.sweep(lifted)
        return True

    def _choose(self, node: Node) -> tuple[str, Graph] | None:
        outcome = known_outcome(node)
        if outcome is not None:
            return "inline_decided_if", branches(node)[not outcome]
        analysis = self.rewriter.analysis
        sound = [side for side in branches(node) if not must_fail(side, analysis, self.needed)]
        return ("drop_failing_branch", sound[0]) if len(sound) == 1 else None
