"""Reads `--keep`: a measure of quality, and the floor that it must stay above."""

import math
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.errors import GraphoptError, about
from graphopt.ir.tensor import Array
from graphopt.measure.quality.measures import MEASURES, Measure

_FORMS = "MEASURE:FLOOR, as in cosine:0.99, or FILE.py:FUNCTION:FLOOR"


@dataclass(frozen=True)
class Keep:
    measure: Measure
    floor: float

    @property
    def is_built_in(self) -> bool:
        return MEASURES.get(self.measure.name) is self.measure

    def __str__(self) -> str:
        return f"{self.measure.name}:{self.floor:g}"


def parse_keep(given: Any) -> Keep:
    """A text as on the command line, or a pair of a name or a function, and the floor."""
    if isinstance(given, str) and ":" in given:
        given = given.rsplit(":", 1)
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise GraphoptError(f"--keep takes {_FORMS}, not {given!r}")
    what, floor = given[0], _number(given[1])
    if callable(what):
        return Keep(_own(getattr(what, "__name__", "function"), what), floor)
    if ":" in str(what):
        return Keep(_own(what, _function(*what.rsplit(":", 1))), floor)
    if what not in MEASURES:
        known = ", ".join(MEASURES)
        raise GraphoptError(f"there is no measure {what!r}; take {known}, or FILE.py:FUNCTION")
    if not 0 < floor <= 1:
        raise GraphoptError(f"the floor of {what} must be above 0 and at most 1, not {floor:g}")
    return Keep(MEASURES[what], floor)


def _number(given: Any) -> float:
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

    return Measure(name, score)
