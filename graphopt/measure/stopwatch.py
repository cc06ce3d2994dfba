"""Times models in turns, so that whatever else the machine does slows them alike."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphopt.runtimes.session import Session

# One thread's work is told best by the processor's time, but Windows counts that in long ticks.
_ONE_THREAD_CLOCK = time.perf_counter if sys.platform == "win32" else time.process_time


class Median(NamedTuple):
    """With the range that holds the true median 19 times out of 20, given six samples or more."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(samples: Sequence[float]) -> "Median":
        ordered, count = sorted(samples), len(samples)
        outside = max(int(count / 2 - math.sqrt(count)), 0)
        middle = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
        return Median(middle, ordered[outside], ordered[-1 - outside])


def in_turns(
    sessions: Sequence[Session],
    feeds: Sequence[Mapping[str, Any]],
    seconds: float,
    least: int = 6,
    are_warm: bool = False,
) -> list[list[float]]:
    """The seconds of each session's runs on its feeds. Cold ones first run once, untimed."""
    clock = _ONE_THREAD_CLOCK if sessions[0].threads == 1 else time.perf_counter
    runs = []
    for session, given in zip(sessions, feeds, strict=True):
        if not are_warm:
            session.run(given)
        runs.append(session.repeater(given))
    times: list[list[float]] = [[] for _ in runs]
    deadline = time.monotonic() + seconds
    while len(times[0]) < least or time.monotonic() < deadline:
        for run, taken in zip(runs, times, strict=True):
            start = clock()
            run()
            taken.append(max(clock() - start, 1e-9))
    return times


def speedup(before: Sequence[float], after: Sequence[float]) -> Median:
    return Median.of([a / b for a, b in zip(before, after, strict=True)])


def reported_speedup(before: Sequence[float], after: Sequence[float]) -> Median:
    """The ratio of the two medians, since they are shown beside it. Its range is the pairs'."""
    paired, ratio = speedup(before, after), Median.of(before).value / Median.of(after).value
    return Median(ratio, min(paired.low, ratio), max(paired.high, ratio))


class Allowance:
    """So many seconds from now, by a clock."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._end = clock, clock() + seconds

    def part(self, share: float) -> Callable[[], bool]:
        """Tells from then on whether this share of what is left has not been used up."""
        now = self._clock()
        end = now + (self._end - now) * share
        return lambda: self._clock() < end
