"""What one run of `optimize` did."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from graphopt.ir.graph import Model
from graphopt.ir.log import Edit
from graphopt.verification import Verification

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
    rolled_back: list[Rollback]
    notes: list[str]
    warnings: list[str]
    details: dict[str, Any]
    edits: list[Edit] = field(repr=False)

    @property
    def passes(self) -> dict[str, dict[str, int]]:
        """For each pass that changed something, how often each rule fired."""
        fired: dict[str, Counter[str]] = {}
        for edit in self.edits:
            fired.setdefault(edit.pass_name, Counter())[edit.rule] += 1
        return {name: dict(rules.most_common()) for name, rules in fired.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "source": self.source,
            "output": self.output,
            "before": {"nodes": self.before.nodes, **asdict(self.before)},
            "after": {"nodes": self.after.nodes, **asdict(self.after)},
            "passes": self.passes,
            "verification": self.verification.to_json(),
            "rolled_back": [asdict(each) for each in self.rolled_back],
            "notes": self.notes,
            "warnings": self.warnings,
            **self.details,
        }
