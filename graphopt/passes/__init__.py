"""The passes. Each leaves a correct model on its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options


@dataclass
class Remarks:
    """What a pass has to say about the finished model."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # more keys for the JSON report


class Fault(NamedTuple):
    """What is wrong with a model, for `check` and for the remarks."""

    name: str  # of the value or node
    message: str


@dataclass(frozen=True)
class Pass:
    """`run` is called in rounds until no pass edits, so it must come to rest."""

    name: str
    summary: str
    run: Callable[[Rewriter, Options], None]
    remarks: Callable[[Model, Options], Remarks] = lambda _model, _options: Remarks()
    rules: Sequence[str] = ()  # the names in its log, which `--skip` takes
    is_late: bool = False  # it waits until the others have come to rest, as it hides patterns
