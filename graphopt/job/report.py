"""What one run of `optimize` did."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from graphopt.errors import about
from graphopt.io import replace_file
from graphopt.ir.graph import Graph, Model
from graphopt.ir.log import Edit
from graphopt.ir.tensor import Tensor
from graphopt.passes import Remarks
from graphopt.verification import Verification
from graphopt.verification.speed import Speed

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Census:
    operators: dict[str, int]  # Constant nodes are data, and not counted
    bytes: int

    @staticmethod
    def of(model: Model, size: int) -> "Census":
        ops = Counter(node.op for node in model.walk())
        ops.update(node.op_type for function in model.header.functions for node in function.node)
        del ops["Constant"]
        return Census(dict(sorted(ops.items())), size)

    @property
    def nodes(self) -> int:
        return sum(self.operators.values())


@dataclass(frozen=True)
class Rollback:
    pass_name: str
    rule: str
    node: str
    mismatch: str


@dataclass
class Report:
    source: str | None
    output: str | None  # None if no file was written
    before: Census
    after: Census
    verification: Verification
    rolled_back: list[Rollback] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list, repr=False)
    speed: Speed | None = None
    backup: str | None = None  # the original, if a result that is not its equal has replaced it
    share: float | None = None  # of the time of the application that it was recorded in
    objection: str | None = None  # why the result was not accepted

    @property
    def passes(self) -> dict[str, dict[str, int]]:
        """For each pass that changed something, how often each rule fired."""
        fired: dict[str, Counter[str]] = {}
        for edit in self.edits:
            fired.setdefault(edit.pass_name, Counter())[edit.rule] += 1
        return {name: dict(rules.most_common()) for name, rules in fired.items()}

    def add(self, remarks: Remarks) -> None:
        """What has been said is not said again."""
        self.notes = list(dict.fromkeys(self.notes + remarks.notes))
        self.warnings = list(dict.fromkeys(self.warnings + remarks.warnings))
        self.details = remarks.details | self.details

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "source": self.source,
            "output": self.output,
            "backup": self.backup,
            "share": self.share,
            "objection": self.objection,
            "before": {"nodes": self.before.nodes, **asdict(self.before)},
            "after": {"nodes": self.after.nodes, **asdict(self.after)},
            "passes": self.passes,
            "verification": self.verification.to_json(),
            "speed": None if self.speed is None else self.speed.to_json(),
            "rolled_back": [asdict(each) for each in self.rolled_back],
            "notes": self.notes,
            "warnings": self.warnings,
            **self.details,
        }


def write_reports(path: Path, reports: Sequence[dict[str, Any]], as_list: bool) -> None:
    replace_file(path, json.dumps(reports if as_list else reports[0], indent=2).encode() + b"\n")


def is_report(path: Path) -> bool:
    """Whether `write_reports` wrote this file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = b"".join(file.read(128).split())
            return re.match(rb'\[?\{"format_version":\d+,"source":', head) is not None
    return False


def discard_report(path: Path) -> None:
    """If this run fails, the report of an earlier one must not be taken for its own."""
    if is_report(path):
        with about(path):
            path.unlink()


def detached(edit: Edit) -> Edit:
    """An edit that can still be shown in another process, or once its model's file is replaced."""
    if not edit.removed and not edit.added:
        return edit
    removed, added = (
        tuple(node._replace(attrs={k: _detach(v) for k, v in node.attrs.items()}) for node in nodes)
        for nodes in (edit.removed, edit.added)
    )
    return replace(edit, removed=removed, added=added)


def _detach(attribute: Any) -> Any:
    if isinstance(attribute, tuple):
        return tuple(map(_detach, attribute))
    if isinstance(attribute, Tensor) and attribute.span is not None:
        attribute.remember()
    return Graph(attribute.name) if isinstance(attribute, Graph) else attribute
