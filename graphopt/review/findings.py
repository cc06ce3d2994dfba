"""What `check` can find. A code never changes its meaning; docs/checks.md lists them."""

import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from graphopt.ir.graph import Model

FORMAT_VERSION = 1
ERROR, WARNING = "error", "warning"

# For each code, its severity and what to do about it.
CODES = {
    "invalid-graph": (ERROR, "Export the model again, or repair the step that edited it."),
    "load-failure": (ERROR, "Export with an opset, operators and types that the runtime has."),
    "unsupported": (ERROR, "Run `graphopt optimize` with this --target, or export without it."),
    "external-data": (ERROR, "Keep the whole weights file in the model's folder."),
    "non-finite-weight": (ERROR, "Export from a checkpoint that has not diverged or overflowed."),
    "distributed-table": (ERROR, "Use one distributed table, and read it by lookups alone."),
    "optimizer-format": (ERROR, "Give each accumulator the shape of its variable."),
    "max-size": (ERROR, "Shrink or quantize the model, or raise --max-size."),
    "max-opset": (ERROR, "Export with an older opset, or raise --max-opset."),
    "forbidden-op": (ERROR, "Export the model without this operator."),
    "not-optimized": (ERROR, "Run `graphopt optimize --in-place` on the file."),
    "stale-shape": (WARNING, "Correct or delete the declaration; runtimes may rely on it."),
    "unsorted-nodes": (WARNING, "`graphopt optimize -o` writes the nodes in order."),
    "infinite-mask": (WARNING, "If this is a mask, ignore this code."),
    "unused-input": (WARNING, "Export the model without it; callers must still feed it."),
    "unused-weight": (WARNING, "`graphopt optimize` removes it."),
    "duplicate-weight": (WARNING, "`graphopt optimize` keeps one copy."),
    "local-path": (WARNING, "Clear doc strings and metadata before you publish the model."),
    "open-size": (WARNING, "Run `graphopt optimize` with this --target and --input-shape."),
    "not-loaded": (WARNING, "Load the model in the runtime that will run it."),
}


class Fault(NamedTuple):
    """A finding, before it is known which file it is in."""

    code: str
    subject: str
    message: str


@dataclass(frozen=True)
class Finding:
    file: str | None  # None for a ModelProto
    code: str
    severity: str  # "error" or "warning"
    subject: str  # the node, weight or input; empty if it is about the whole model
    message: str
    advice: str

    @staticmethod
    def of(file: str | None, fault: Fault) -> "Finding":
        severity, advice = CODES[fault.code]
        return Finding(file, fault.code, severity, fault.subject, fault.message, advice)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def node_named_in(text: str, model: Model) -> str:
    """The first node that another program's message mentions, if any."""
    words = set(re.split(r"""[\s,()'"]+""", text))
    return next((node.name for node in model.walk() if node.name and node.name in words), "")


def and_others(count: int, noun: str) -> str:
    """What follows the first of `count` things in a message."""
    return "" if count < 2 else f" (and {count - 1:,} more {noun}{'s' * (count > 2)})"
