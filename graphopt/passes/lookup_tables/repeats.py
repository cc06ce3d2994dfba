"""Reads the same rows of a table once, even if the ids come in another type or shape."""

from graphopt.ir import dtypes, facts
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.lookup_tables.finder import Table
from graphopt.passes.matching import same_shape
from graphopt.passes.reshaping import constant_target

_RULE = "drop_repeated_lookup"


def drop_repeated_lookups(table: Table, rewriter: Rewriter) -> None:
    earlier: dict[tuple[Graph, tuple[Value, int, Value]], list[Node]] = {}
    for gather in [lookup.gather for lookup in table.lookups if not lookup.local]:
        if not gather.alive or gather.suspect or gather.output.pinned or gather.is_unused:
            continue
        key = gather.inputs[0], gather.attrs.get("axis", 0), _same_numbers(gather.inputs[1])
        visible = reversed(gather.graph.scopes())
        others = (other for g in visible for other in earlier.get((g, key), ()))
        first = next((other for other in others if _can_serve(other, gather)), None)
        if first is None or not rewriter.allows(_RULE, gather):
            earlier.setdefault((gather.graph, key), []).append(gather)
            continue
        with rewriter.edit(_RULE, gather) as build:
            rows = first.output
            if not _same_shape(first, gather):
                rows = build.Reshape(rows, shape=_target(gather.output))
            rewriter.replace(gather.output, rows)


def _same_numbers(ids: Value) -> Value:
    """The earliest value with these ids in this order."""
    while (node := ids.made_by(*facts.VIEWS, "Cast")) is not None:
        source = node.inputs[0]
        if source.dtype not in dtypes.INTEGERS or not dtypes.holds_every(ids.dtype, source.dtype):
            break
        ids = source
    return ids


def _can_serve(first: Node, later: Node) -> bool:
    if not first.alive or first.position >= later.position:
        return False
    return _same_shape(first, later) or _target(later.output) is not None


def _same_shape(first: Node, later: Node) -> bool:
    return first.inputs[1] is later.inputs[1] or same_shape(first.inputs[1], later.inputs[1])


def _target(rows: Value) -> list[int] | None:
    """The shape as a constant for Reshape, which has room for one open size."""
    return None if rows.shape is None or 0 in rows.shape else constant_target(None, rows.shape)
