"""Learns from an input's users which numbers it may hold, and which ones matter."""

from dataclasses import dataclass, field

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value

_MAX_VISITED = 64


@dataclass
class Hints:
    rows: int | None = None  # it indexes a table of this many rows
    thresholds: list[float] = field(default_factory=list)  # constants that it is compared with
    is_length: bool = False  # it is compared with positions, or tells an RNN its lengths


def hints_for(value: Value) -> Hints:
    hints, copies = Hints(), [value]
    for copy in copies:
        for node in copy.uses:
            traits = facts.traits(node.op)
            if Trait.COMPARES in traits:
                _compared(node, copy, hints)
            elif Trait.RECURRENT in traits and node.input(4) is copy:
                hints.is_length = True
            elif (rows := _rows(node, copy)) is not None:
                hints.rows = min(rows, hints.rows or rows)
            elif _passes_on(node, copy) and len(copies) < _MAX_VISITED:
                copies += [output for output in node.outputs if output not in copies]
    return hints


def _passes_on(node: Node, value: Value) -> bool:
    if node.op in ("Concat", "Where"):
        return True
    moves = Trait.MOVES_DATA in facts.traits(node.op) or node.op == "Cast"
    return moves and node.inputs[0] is value


def _compared(node: Node, value: Value, hints: Hints) -> None:
    for other in node.inputs:
        number = other.scalar
        if number is not None and number not in hints.thresholds:
            hints.thresholds.append(number)
        elif number is None and other is not value and value.dtype in dtypes.INTEGERS:
            hints.is_length |= node.op != "Equal"


def _rows(node: Node, ids: Value) -> int | None:
    if node.op == "OneHot" and node.inputs[0] is ids and node.inputs[1].scalar:
        return int(node.inputs[1].scalar)
    if node.op not in ("Gather", "GatherElements") or node.input(1) is not ids or node.suspect:
        return None
    shape, axis = node.inputs[0].shape, node.attrs.get("axis", 0)
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) and size > 0 else None
