"""Proves that work goes row by row. A row is one index along any axis: a sample, or a token.

Ask `rows_behind` or `rows_ahead` about one node, and `follow_rows` about a graph.
"""

from collections.abc import Mapping

from graphopt.analysis.row_operators import FINDERS, Context, Rows
from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Graph, Node, Value

__all__ = ["ROW_WISE", "Rows", "follow_rows", "rows_ahead", "rows_behind"]

# The operators that passes rebuild on other rows.
ROW_WISE = (
    *dict.fromkeys((*facts.ELEMENTWISE, *facts.VIEWS, *facts.REDUCTIONS, *facts.SOFTMAXES)),
    *("LayerNormalization", "RMSNormalization", "BatchNormalization", "MatMul", "Gemm", "Conv"),
    *("Transpose", "Concat", "Slice", "Gather"),
)


def rows_behind(node: Node, axis: int, opset: int) -> Rows | None:
    """Row i of the only result, along this axis, follows from row i of these inputs alone.

    An input of an open size may also hold a single row, which is then broadcast.
    """
    if not _is_known(node) or len(node.outputs) != 1 or opset < 7:
        return None
    return FINDERS[node.op](node, axis, Context(opset))


def rows_ahead(
    node: Node, axes: Mapping[Value, int], opset: int
) -> tuple[Rows, dict[Value, int]] | None:
    """Given the inputs that have rows: all inputs that need them, and the axis in each result."""
    data = node.inputs[:1] if node.op == "CastLike" else node.inputs
    given = {place: axes[value] for place, value in enumerate(data) if value in axes}
    if not given or not _is_known(node):
        return None
    for axis, size in enumerate(node.output.shape or ()):
        rows = FINDERS[node.op](node, axis, Context(opset, axes if size == 1 else ()))
        if rows and given.items() <= rows.items():
            further = dict.fromkeys(node.outputs[1:], rows.get(0, axis))
            return rows, {node.output: axis} | further
    return None


def follow_rows(graph: Graph, starts: Mapping[Value, int], opset: int) -> dict[Value, int]:
    """The values whose row i follows from row i of `starts` alone, each with its axis.

    The graph must be sorted and inferred, and the number of rows must be open.
    """
    counts = {(value.shape or ())[axis] for value, axis in starts.items()}
    others = {size for value in (*starts, *graph.captures()) for size in value.shape or ()} - counts

    def results_of(node: Node) -> dict[Value, int]:
        given = {place: axes[value] for place, value in enumerate(node.inputs) if value in axes}
        if sizes.isdisjoint(node.inputs):
            rows, results = rows_ahead(node, axes, opset) or ({}, {})
            return results if rows.keys() <= given.keys() else {}
        if not facts.has(node, Trait.TAKES_SHAPE) or not sizes.isdisjoint(node.inputs[:-1]):
            return {}
        # The number of rows may go into the size of their own axis, and into no other.
        shape = node.output.shape or ()
        free = [i for i, size in enumerate(shape) if not (isinstance(size, int) or size in others)]
        fits = len(free) == 1 and shape[free[0]] in counts
        return {node.output: free[0]} if fits and rows_behind(node, free[0], opset) == given else {}

    axes = dict(starts)
    sizes: set[Value] = set()  # computed from shapes, so they may hold the number of rows
    mixed: set[Value] = set()
    for node in graph.nodes:
        read = node.reads()
        has_rows = any(value in axes for value in read)
        if not mixed.isdisjoint(read):
            mixed.update(node.outputs)
        elif has_rows or not sizes.isdisjoint(read):
            results = results_of(node)
            axes |= results
            if not results:
                (mixed if has_rows and node.op != "Shape" else sizes).update(node.outputs)
    return axes


def _is_known(node: Node) -> bool:
    if node.op not in FINDERS or node.suspect:
        return False
    return all(v.shape is not None for v in (*node.inputs, node.output) if v is not ABSENT)
