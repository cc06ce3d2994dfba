"""Two spellings of one region, of which the faster is to stay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphopt.ir.graph import Model, Node, Value


@dataclass(frozen=True)
class Contest:
    rule: str
    anchor: str
    old: Sequence[Node]  # all that would go
    new: Sequence[Node]  # all that would come, in order
    replaced: Mapping[Value, Value]  # each old result, and the value that would take its place


class Referee:
    """This one knows nothing of time, and so leaves every region as it is."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.timings: list[dict[str, object]] = []  # for the report
        self.channel_block = 0  # of the processor, if it times there

    def look_at(self, model: Model) -> None:
        """Told of the simplified model, before its first contest."""

    def prefers_new(self, contest: Contest) -> bool:
        return False
