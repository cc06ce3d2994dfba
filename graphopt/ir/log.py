"""The record of edits, from which come pass diffs, the report and blame."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphopt.ir.graph import Node


class NodeRecord(NamedTuple):
    """A node as it was at the time of an edit."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]

    @staticmethod
    def of(node: Node) -> "NodeRecord":
        inputs = tuple(value.name for value in node.inputs)
        return NodeRecord(node.op, inputs, tuple(value.name for value in node.outputs), node.attrs)


@dataclass(slots=True)
class Edit:
    pass_name: str
    rule: str
    anchor: str  # the name of the value that the rule started from
    node: str  # how to name that place to a user
    removed: tuple[NodeRecord, ...] = ()  # these two are filled in a detailed log alone
    added: tuple[NodeRecord, ...] = ()


@dataclass
class Log:
    """The pipeline is deterministic, so a run with a `limit` repeats the first edits of another."""

    detailed: bool = False
    limit: int | None = None
    banned: frozenset[tuple[str, str]] = (
        frozenset()
    )  # (rule, anchor); the anchor "" bans it all over
    edits: list[Edit] = field(default_factory=list)

    def allows(self, rule: str, anchor: str) -> bool:
        within_limit = self.limit is None or len(self.edits) < self.limit
        return within_limit and (rule, anchor) not in self.banned and (rule, "") not in self.banned
