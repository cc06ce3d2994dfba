"""Holds candidates to a floor of quality."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import facts
from graphopt.ir.graph import Value
from graphopt.measure.quality.judging import Quality, is_too_few, judge, pooled
from graphopt.measure.quality.keep import Keep
from graphopt.measure.quality.measures import MEASURES
from graphopt.precision.reference import Reference
from graphopt.runtimes import Mode, Openable, OrtSession, RunFailed, Session

_CAUTION = 0.5  # of the loss that is allowed, if too few sets are left to tell
_CLOSE = 2.5  # up to this many times the allowed loss, a count needs all sets to tell
_ENOUGH_CHOICES = 200


class Floor:
    def __init__(
        self, given: Keep | None, reference: Reference, output: Value, runtime: type[Session]
    ) -> None:
        """Raises GraphoptError if the measure doesn't fit the output."""
        self.reference, self.is_default, first = reference, given is None, reference.answer(0)
        self.keep = given or _default(output, first, len(reference.all))
        _require_fit(self.keep, reference)
        self.judged = reference.unseen or reference.calibrating
        self.is_unsure = is_too_few(self.keep, np.shape(first), len(reference.unseen))
        self.runtime, self.trials = runtime, 0
        # The user's own function need not give 1 for equal outputs.
        answers = (reference.answer(index) for index in self.judged)
        same = ((answer, answer) for answer in answers)
        self.best = (
            1 if self.keep.is_built_in else judge(self.keep, same, len(self.judged)).measured
        )
        if not self.best >= self.keep.floor:
            raise GraphoptError(
                f"{self.keep.measure.name} gives {self.best:g} for equal outputs, below the floor; "
                "a measure must be higher for a better result"
            )

    @property
    def power(self) -> float:
        """A count of changes goes with the error, and a distance with its square."""
        return 1 if self.keep.measure.name in ("cosine", "correlation") else 0.5

    def overshoot(self, candidate: Openable, mode: Mode) -> float:
        """The loss to expect on new inputs, over the one allowed."""
        self.trials += 1
        reference, task = self.reference, f"trial {self.trials}"
        allowed = (self.best - self.keep.floor) * (_CAUTION if len(reference.unseen) < 4 else 1)
        found = self._quality(candidate, mode, self.judged, task)
        is_close = 0.9 < (self.best - found.expected) / (allowed or math.inf) < _CLOSE
        if is_close and self.keep.measure.choices and reference.unseen:
            found = pooled(found, self._quality(candidate, mode, reference.calibrating, task))
        loss = self.best - min(found.measured, found.expected)
        return 0 if loss <= 0 else loss / allowed if allowed else math.inf

    def measure(self, file: Openable, mode: Mode = Mode.DEPLOYED) -> float:
        """Over all sets. A file that does not run has no quality."""
        try:
            return self._quality(file, mode, self.reference.all, "measure").measured
        except RunFailed:
            return -math.inf

    def _quality(self, model: Openable, mode: Mode, indices: Sequence[int], task: str) -> Quality:
        runtime = self.runtime if mode is Mode.DEPLOYED else OrtSession
        pairs = self.reference.beside(runtime, model, mode, indices, task)
        return judge(self.keep, pairs, len(self.reference.all))

    def to_json(self, quality: float) -> dict[str, Any]:
        return {
            "measure": self.keep.measure.name,
            "floor": self.keep.floor,
            "floor_is_default": self.is_default,
            "quality": quality,
            "output": self.reference.output,
            "input_sets": len(self.reference.all),
        }


def _default(output: Value, answer: object, sets: int) -> Keep:
    """Scores must keep their winners, if there are enough to count, and all else its direction."""
    shape = np.shape(answer) if isinstance(answer, np.ndarray) else ()
    if not MEASURES["cosine"].fits(shape):
        return Keep(MEASURES["correlation"], 0.999)
    biased = output.made_by("Add")
    last = (
        value.made_by(*facts.MATRIX_PRODUCTS, *facts.SOFTMAXES)
        for value in (output, *(biased.inputs if biased else ()))
    )
    if any(last) and math.prod(shape[:-1]) * sets >= _ENOUGH_CHOICES:
        return Keep(MEASURES["top1"], 0.98)
    return Keep(MEASURES["cosine"], 0.999)


def _require_fit(keep: Keep, reference: Reference) -> None:
    measure, name, first = keep.measure, reference.output, reference.answer(0)
    if not keep.is_built_in:
        return
    advice = "--keep-output picks another, and --keep takes your own function"
    if not isinstance(first, np.ndarray) or first.dtype.kind != "f":
        raise GraphoptError(
            f"{measure.name} needs floats, which the output {name!r} is not; {advice}"
        )
    if not measure.fits(first.shape):
        raise GraphoptError(
            f"{measure.name} needs an output with {measure.needs}, "
            f"but {name!r} has the shape {list(first.shape)}; {advice}"
        )
    if first.size == 1 and measure.name == "correlation" and len(reference.all) < 6:
        raise GraphoptError(f"the correlation of {name!r}, a single number, needs six input sets")
    for index in reference.all:
        if np.isnan(reference.answer(index)).any():
            raise GraphoptError(f"the output {name!r} holds NaN for {reference.sets[index].label}")
    marked = (measure.score(each, each * 0) < 1 for each in map(reference.answer, reference.all))
    if measure.name == "overlap" and not any(marked):
        raise GraphoptError(f"overlap needs numbers above 0.3, which {name!r} never has; {advice}")
