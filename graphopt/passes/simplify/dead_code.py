"""Removes what the file came with and no output needs. Edits clean up after themselves."""

from graphopt.ir.references import unpin_idle_scales
from graphopt.ir.rewriter import Rewriter


def remove_dead_code(rewriter: Rewriter) -> None:
    unpin_idle_scales(rewriter.model)
    for graph in list(rewriter.model.graphs()):
        unused = [node for node in graph.nodes if node.is_unused and node.outputs]
        for node in unused:
            if node.alive and rewriter.allows("dead_node", node):
                with rewriter.edit("dead_node", node):
                    rewriter.release(*node.outputs)
        for value in [v for v in graph.initializers if not v.uses and v.tensor is not None]:
            if not value.pinned and rewriter.allows("dead_weight", value):
                with rewriter.edit("dead_weight", value):
                    rewriter.release(value)
