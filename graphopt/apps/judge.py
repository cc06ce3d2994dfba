"""`--judge`: a command of the user's says how good a candidate is."""

import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from graphopt.apps.processes import describe_end
from graphopt.apps.running import Outcome, run_captured
from graphopt.apps.words import share_kept
from graphopt.errors import GraphoptError

TIME_LIMIT = 600.0
_PLACE = "{}"
_SLOWEST = 10  # times the original's time that a candidate may take, after a minute's grace
_GRACE = 60.0
_LAST_LINES = 5
_NUMBER = re.compile(
    r"(?<![\w.-])[-+]?(?:(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)", re.IGNORECASE
)


class CandidateFailed(Exception):
    """The judge gave no verdict on a candidate. The message says why; it is not lost quality."""


class CandidateTimedOut(CandidateFailed):
    pass


class Judge:
    """Making one runs it on the originals, and raises GraphoptError if it is of no use.

    Models go by the digests of the originals. A command with `{}` gets a path there, and its
    sessions are left alone, so that it can compare the candidate with the original. The path is the
    model's if there is only one. For several, the caller gives that of their folder.
    """

    def __init__(
        self,
        command: str,
        measure: str,
        originals: Mapping[str, Path],
        *,
        path: Path | None = None,
        time_limit: float = TIME_LIMIT,
    ) -> None:
        self.measure = measure
        self.runs = 0
        self._arguments = _split(command)
        self.takes_path = any(_PLACE in argument for argument in self._arguments)
        self._originals, self._path, self._time_limit = dict(originals), path, time_limit

        outcome = self._run_originals()
        self.seconds = outcome.seconds
        # It can vouch for these models alone.
        self.sees = frozenset(originals) if self.takes_path else outcome.ran
        if not self.sees:
            raise GraphoptError(_blind("the model", outcome.warnings))
        self._words = outcome.stdout.split()
        self._is_steady = False
        self.baseline = self._baseline(outcome)  # the quality of the originals

    def quality(self, replacements: Mapping[str, Path], path: Path | None = None) -> float:
        """Raises CandidateFailed, or GraphoptError if the judge turns out to be of no use."""
        for digest in replacements.keys() - self.sees:
            raise GraphoptError(_blind(str(self._originals[digest]), []))
        time_limit = min(self._time_limit, _GRACE + _SLOWEST * self.seconds)
        outcome = self._run(replacements, path, time_limit)
        if failure := _failure(outcome, time_limit):
            kind = CandidateTimedOut if outcome.code is None else CandidateFailed
            raise kind(f"the judge {failure}")
        if self.measure == "words":
            return self._share_of_words(outcome.stdout.split())
        score = _last_number(outcome.stdout)
        if score is None:
            raise CandidateFailed(f"the judge printed no number{_last_lines(outcome)}")
        return score if math.isfinite(score) else -math.inf

    def _baseline(self, outcome: Outcome) -> float:
        if self.measure == "words":
            if not self._words:
                raise GraphoptError(f"the judge prints no words on stdout{_last_lines(outcome)}")
            return 1.0
        score = _last_number(outcome.stdout)
        if score is None:
            raise GraphoptError(f"the judge prints no number on stdout{_last_lines(outcome)}")
        if not math.isfinite(score):
            raise GraphoptError(f"the judge gives the original a score of {score}")
        return score

    def _share_of_words(self, words: list[str]) -> float:
        # A first candidate with the same words has shown that they repeat, and saves a run.
        if not self._is_steady and words != self._words:
            again = self._run_originals().stdout.split()
            if again != self._words:
                raise GraphoptError(_unsteady(self._words, again))
        self._is_steady = True
        return share_kept(self._words, words)

    def _run_originals(self) -> Outcome:
        outcome = self._run(self._originals, self._path, self._time_limit)
        if failure := _failure(outcome, self._time_limit):
            raise GraphoptError(f"the judge fails on the original: it {failure}")
        return outcome

    def _run(self, models: Mapping[str, Path], path: Path | None, time_limit: float) -> Outcome:
        self.runs += 1
        if not self.takes_path:
            return run_captured(self._arguments, models, time_limit)
        if path is None:
            if len(self._originals) != 1:
                raise GraphoptError(
                    f"{_PLACE} in the judge stands for one model, but there are several; "
                    "without it, each is swapped in where the judge opens its original"
                )
            (path,) = {**self._originals, **models}.values()
        arguments = [each.replace(_PLACE, str(path.absolute())) for each in self._arguments]
        return run_captured(arguments, None, time_limit)


def _split(command: str) -> list[str]:
    try:
        # On Windows a backslash separates folders.
        arguments = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise GraphoptError(f"the judge's command can't be split: {str(error).lower()}") from error
    if not arguments:
        raise GraphoptError("the judge's command is empty")
    return arguments


def _failure(outcome: Outcome, time_limit: float) -> str | None:
    if outcome.code is None:
        return f"took more than {time_limit:g} s{_last_lines(outcome)}"
    if outcome.code:
        return describe_end(outcome.code) + _last_lines(outcome)
    return f"could not load a model: {outcome.refused[0]}" if outcome.refused else None


def _last_lines(outcome: Outcome) -> str:
    lines = [line.strip()[-300:] for line in outcome.stderr.splitlines() if line.strip()]
    # Python's heading would make the judge's failure look like one of graphopt's own.
    lines = [line for line in lines if not line.startswith("Traceback (") and line.strip("^~")]
    return f": {' | '.join(lines[-_LAST_LINES:])}" if lines else ""


def _last_number(text: str) -> float | None:
    numbers = _NUMBER.findall(text)
    return float(numbers[-1]) if numbers else None


def _blind(model: str, warnings: list[str]) -> str:
    return (
        f"the judge never opens and runs {model} in onnxruntime's Python package, so it would not "
        f"see a candidate; write {_PLACE} in its command where it takes the candidate's path"
    ) + "".join(f"; {warning}" for warning in warnings[:3])


def _unsteady(first: list[str], second: list[str]) -> str:
    pairs = zip([*first, ""], [*second, ""], strict=False)
    one, other = next(pair for pair in pairs if pair[0] != pair[1])
    return (
        f"the judge prints other words each time, such as {one[:40]!r} and then {other[:40]!r}; "
        "fix its seeds, and print times on stderr"
    )
