"""Reads `--keep`: a measure of quality, and the floor that it must stay above."""

import math
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphopt.errors import GraphoptError, about
from graphopt.ir.tensor import Array
from graphopt.measure.quality.measures import MEASURES, Measure
from graphopt.options import split_output

_FORMS = "[OUTPUT=]MEASURE:FLOOR, as in cosine:0.99, or FILE.py:FUNCTION:FLOOR"


@dataclass(frozen=True)
class Keep:
    measure: Measure
    floor: float  # of the score, which for a ceiling is 1 less what the user gave
    output: str | None = None  # None stands for the first

    def told(self, score: float) -> float:
        """As the user states it."""
        return round(1 - score, 12) if self.measure.is_ceiling else score

    def __str__(self) -> str:
        return f"{self.measure.name}:{self.told(self.floor):g}"


def parse_keeps(given: Any) -> list[Keep]:
    """One floor or a list of them, or a mapping from outputs to either."""
    if isinstance(given, Mapping):
        return [replace(keep, output=name) for name in given for keep in parse_keeps(given[name])]
    is_list = isinstance(given, list | tuple)
    is_pair = is_list and len(given) == 2 and not _is_floor(given[1])
    return [parse_keep(each) for each in (given if is_list and not is_pair else [given])]


def _is_floor(given: Any) -> bool:
    return isinstance(given, list | tuple) or ":" in str(given)


def parse_keep(given: Any) -> Keep:
    """A text as on the command line, or a pair of a name or a function, and the floor."""
    output = None
    if isinstance(given, str) and ":" in given:
        output, text = split_output(given)
        given = text.rsplit(":", 1)
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise GraphoptError(f"--keep takes {_FORMS}, not {given!r}")
    what, floor = given[0], floor_number(given[1])
    if callable(what):
        return Keep(_own(getattr(what, "__name__", "function"), what), floor, output)
    if ":" in str(what):
        return Keep(_own(what, _function(*what.rsplit(":", 1))), floor, output)
    if what not in MEASURES:
        known = ", ".join(MEASURES)
        raise GraphoptError(f"there is no measure {what!r}; take {known}, or FILE.py:FUNCTION")
    if MEASURES[what].is_ceiling:
        if not floor > 0:
            raise GraphoptError(f"the ceiling of {what} must be above 0, not {floor:g}")
        return Keep(MEASURES[what], 1 - floor, output)
    if not 0 < floor <= 1:
        raise GraphoptError(f"the floor of {what} must be above 0 and at most 1, not {floor:g}")
    return Keep(MEASURES[what], floor, output)


def floor_number(given: Any) -> float:
    try:
        floor = float(given)
    except (TypeError, ValueError):
        floor = math.nan
    if not math.isfinite(floor):
        raise GraphoptError(f"the floor {given!r} is no number; --keep takes {_FORMS}")
    return floor


def _function(file: str, name: str) -> Callable[..., Any]:
    with about(file):
        Path(file).stat()
        try:
            found = runpy.run_path(file).get(name)
        except Exception as error:  # it runs the user's code
            raise GraphoptError(f"{type(error).__name__}: {error}") from error
        if not callable(found):
            raise GraphoptError(f"it has no function {name!r}")
    function: Callable[..., Any] = found
    return function


def _own(name: str, function: Callable[..., Any]) -> Measure:
    def score(want: Array, got: Array) -> float:
        try:
            return float(function(want, got))
        except Exception as error:  # it runs the user's code
            raise GraphoptError(
                f"the measure {name} failed: {type(error).__name__}: {error}"
            ) from error

    return Measure(name, score, is_own=True, takes_any_type=True, takes_any_size=True)
