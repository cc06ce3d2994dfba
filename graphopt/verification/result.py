"""What a verification found."""

import textwrap
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

Status = Literal["verified", "unverified", "skipped", "failed"]

_WIDTH = 76  # the summary indents these lines by four
_NAME = 36
_MOST_NAMED_SETS = 14


@dataclass(frozen=True)
class Verification:
    status: Status
    reason: str = ""  # why it failed, or why it is unverified
    runtime: str = ""
    plain_conversion: bool = False  # the reference is a Paddle program, converted and no more
    inputs: tuple[str, ...] = ()  # the kind of each input set that was compared
    shapes: tuple[dict[str, list[int]], ...] = ()  # of the inputs in each set
    outputs: int = 0
    interior_values: int = 0
    largest_error: float = 0.0  # relative, among the values that are within tolerance
    output_error: float = 0.0  # relative, of the outputs when both models run from end to end
    output_difference: float = 0.0  # the same, absolute
    rejudged: int = 0  # values that agreed once they were computed from the original's own
    sensitive: tuple[str, ...] = ()  # values that differ no more than rounding noise moves them
    untaken_branches: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The float16 nodes around the values that went wrong first, in rings from the nearest outward.
    to_widen: tuple[tuple[str, ...], ...] = ()

    def to_json(self) -> dict[str, Any]:
        fields = [(key, item) for key, item in asdict(self).items() if key != "to_widen"]
        return {key: list(item) if isinstance(item, tuple) else item for key, item in fields}

    def joined(self, later: "Verification") -> "Verification":
        """With the verdict on further input sets."""
        if later.status != "verified":
            return later
        worse = max(self, later, key=lambda each: (bool(each.to_widen), each.output_error))
        return replace(
            self,
            inputs=self.inputs + later.inputs,
            shapes=self.shapes + later.shapes,
            largest_error=max(self.largest_error, later.largest_error),
            output_error=max(self.output_error, later.output_error),
            output_difference=max(self.output_difference, later.output_difference),
            rejudged=max(self.rejudged, later.rejudged),
            sensitive=tuple(dict.fromkeys(self.sensitive + later.sensitive)),
            untaken_branches=later.untaken_branches,
            notes=tuple(dict.fromkeys(self.notes + later.notes)),
            to_widen=worse.to_widen,
        )

    def describe(self) -> list[str]:
        """A headline, then details."""
        if self.status == "skipped":
            return ["verification skipped"]
        if self.status != "verified":
            headline = "verification failed" if self.status == "failed" else "unverified"
            return [headline, *_wrapped(self.reason)]
        headline = f"verified in {self.runtime} on {_count(len(self.inputs), 'input set')}"
        return [headline, *(line for detail in self._details() for line in _wrapped(detail))]

    def _details(self) -> list[str]:
        values = _count(self.outputs, "output")
        if self.interior_values:
            values += f" and {_count(self.interior_values, 'interior value')}"
        kinds = list(dict.fromkeys(self.inputs))
        if len(kinds) > _MOST_NAMED_SETS + 1:
            kinds[_MOST_NAMED_SETS:] = [f"{len(kinds) - _MOST_NAMED_SETS} more"]
        lines = [
            f"inputs: {', '.join(kinds)}",
            f"{values}, largest relative error {self.largest_error:.2g}",
        ]
        if self.plain_conversion:
            lines.append("the reference is the plain conversion of the Paddle program")
        if self.sensitive:
            lines.append(f"within rounding noise only: {_some(self.sensitive)}")
        if self.rejudged:
            lines.append(
                f"{_count(self.rejudged, 'later value')} compared on the original's own operands"
            )
        if self.output_error:
            figures = f"{self.output_difference:.2g} (relative {self.output_error:.2g})"
            lines.append(f"from end to end, the outputs differ by up to {figures}")
        if self.untaken_branches:
            lines.append(f"never taken: {_some(self.untaken_branches)}")
        return [*lines, *self.notes]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _some(names: tuple[str, ...]) -> str:
    first = names[0] if len(names[0]) <= _NAME else f"{names[0][:8]}...{names[0][11 - _NAME :]}"
    return first + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
