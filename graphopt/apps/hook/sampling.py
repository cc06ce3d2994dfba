"""Decides which calls of one model are kept, in one process.

A call may take a tenth of a millisecond, so one that is not kept must cost next to nothing.
"""

from __future__ import annotations

import functools
import math
import mmap
import os
import random
import struct
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .reservoir import LEAST_LOAD, MANY, MIB, MOST_VALUES, Reservoir, Stored
from .states import LinkFinder, fingerprint

TOTALS = struct.Struct("ddd")  # calls, their seconds, and the time of the first
_CALLS, _SECONDS = range(2)
_RUN_LOAD = 16 * MIB  # at which a stream is cut, and its next run begins
_STEADY_CALLS = 200  # of a run whose state keeps its shape
_STEADY_LOAD = _RUN_LOAD // (_STEADY_CALLS + 1)  # the first call precedes the link's discovery
_LEAST_REST = 5  # such runs' worth of calls, between two stretches of a quick stream
_STREAM_GLANCE = 13  # a prime, so as not to keep missing what comes at intervals
_LEAST_CALLS = 3  # of a run that is cut
_MOST_LOAD = 256 * MIB  # of one run
_MOST_STREAMS = 256  # that are followed at once
_MOST_KINDS = 4096
_SMALL = 4  # elements of an integer or boolean input that may choose a branch
_QUICK = 0.002  # seconds of a call, under which the work on each would be felt
_FIRST_CALLS = 16  # which are written one by one, in case the process is short-lived
_BATCH = 64  # quick calls that are written at once


class Run:
    """Consecutive calls of one stream, or a single call."""

    __slots__ = ("calls", "load", "pending", "priority", "stored", "traits")

    def __init__(self, priority: float, traits: dict[str, str] | None) -> None:
        self.priority = priority
        self.traits = traits  # None if it is not kept
        self.calls = self.load = 0
        self.pending: list[Any] = []
        self.stored: Stored | None = None


class Sampler:
    def __init__(self, folder: str) -> None:
        self._reservoir = Reservoir(folder)
        self._finder = LinkFinder()
        self._random = random.Random().random  # the application's generator stays as it is
        self._streams: dict[Any, Run] = {}  # by the fingerprint of the state that continues each
        self._unwritten: set[Run] = set()
        self._kinds: set[Any] = set()
        self._values: dict[str, set[str]] = defaultdict(set)  # of each trait
        self._rest = 0  # calls to pass over
        self._glance = 1  # one of so many of them is checked for a new shape or branch
        self._is_due = False  # the call after the rest is in the sample
        self._followed = 0  # calls since the last rest
        # What is written to a mapped file outlasts a kill, and takes no system call.
        with open(os.path.join(folder, f"{os.urandom(8).hex()}.totals"), "w+b") as file:
            file.write(TOTALS.pack(0, 0, time.time()))
            file.flush()
            self._totals: Any = memoryview(mmap.mmap(file.fileno(), TOTALS.size)).cast("d")

    def count(self, seconds: float) -> None:
        self._totals[_CALLS] += 1
        self._totals[_SECONDS] += seconds

    def passes_over(self, feeds: Any) -> bool:
        """The short way for most calls: during a rest, one of a known kind is only counted."""
        rest = self._rest
        if rest <= 0:
            return False
        try:
            if rest % self._glance == 0 and _kind(feeds) not in self._kinds:
                return False
        except (AttributeError, TypeError):  # these are no arrays yet
            return False
        self._rest = rest - 1
        return True

    def begin(self, feeds: dict[str, Any]) -> Any:
        """Before a call, which may overwrite its inputs. Gives what `end` takes, or None."""
        is_new = self._is_new(feeds)
        if self._rest > 0:
            self._rest -= 1
            if not is_new:
                return None
            if self._finder.link is not None:
                self._rest = 0  # a stretch begins here
        finder, state = self._finder, None
        run = finder.look(feeds) if finder.looks_left > 0 else None
        if finder.link is not None:
            state = feeds.get(finder.link[1])
            if state is not None:
                run = self._streams.pop(fingerprint(state), run)

        size = sum([array.nbytes for array in feeds.values()])
        if run is None or _is_over(run, size, is_new):
            self.flush()
            priority = self._draw()
            is_kept = (is_new or priority < self._reservoir.threshold) and size <= _MOST_LOAD
            run = Run(priority, self._traits(feeds) if is_kept else None)
        copies = None if run.traits is None else _copied(feeds)
        return run, copies, size, None if state is None else state.shape

    def end(self, begun: Any, outputs: Callable[[], dict[str, Any]]) -> None:
        run, copies, size, state_shape = begun
        link, prints, least = self._finder.link, {}, _STEADY_LOAD
        if copies is not None:
            prints = {name: fingerprint(array) for name, array in outputs().items()}
            run.pending.append((time.time(), copies, prints))
            if not self._finder.is_sure:
                self._finder.remember(prints, run)
        elif link is not None:
            state = outputs().get(link[0])
            prints = {} if state is None else {link[0]: fingerprint(state)}
        if link is not None and link[0] in prints:
            self._follow(prints[link[0]], run)
            if prints[link[0]][0] != state_shape:
                least = LEAST_LOAD  # a cache that grows
        run.calls += 1
        run.load += size if size > least else least

        calls, seconds, _ = self._totals
        is_quick = seconds < _QUICK * calls
        if copies is not None:
            self._unwritten.add(run)
            if run.calls == 1 or run.calls % _BATCH == 0 or calls <= _FIRST_CALLS or not is_quick:
                self._flush(run)
        if link is None:
            self._rest_until_due()
        elif is_quick:
            self._rest_after_a_stretch()

    def _draw(self) -> float:
        if self._is_due and self._rest <= 0:
            self._is_due = False
            return self._random() * self._reservoir.threshold
        return self._random()

    def _rest_until_due(self) -> None:
        """Draws at once how many calls will have a priority that is too high."""
        threshold = self._reservoir.threshold
        if 0 < threshold < 1 and self._finder.looks_left <= 0 and not self._is_due:
            self._rest = int(math.log(1 - self._random()) / math.log1p(-threshold))
            self._is_due = True

    def _rest_after_a_stretch(self) -> None:
        """To follow a quick stream all the time would slow it, so only stretches are followed."""
        self._followed += 1
        if self._followed >= _STEADY_CALLS:
            self.flush()
            self._streams.clear()
            self._glance = _STREAM_GLANCE
            self._followed, self._rest = 0, int(_STEADY_CALLS * (_LEAST_REST + self._random()))

    def flush(self) -> None:
        while self._unwritten:
            self._flush(self._unwritten.pop())

    def _flush(self, run: Run) -> None:
        calls, run.pending = run.pending, []
        if calls and run.traits is not None:
            grown = Stored(run.priority, max(run.load, LEAST_LOAD), run.traits, "")
            run.stored = self._reservoir.store(run.stored, grown, calls)
            if run.stored is None:
                run.traits = None

    def _follow(self, state: Any, run: Run) -> None:
        self._streams[state] = run
        if len(self._streams) > _MOST_STREAMS:
            del self._streams[next(iter(self._streams))]

    def _is_new(self, feeds: dict[str, Any]) -> bool:
        """Whether the call shows a shape or a branch that none has shown."""
        kind = _kind(feeds)
        if kind in self._kinds:
            return False
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.clear()
        self._kinds.add(kind)
        is_new = False
        for trait, value in self._traits(feeds).items():
            if value != MANY and value not in self._values[trait]:
                self._values[trait].add(value)
                is_new = True
        return is_new

    def _traits(self, feeds: dict[str, Any]) -> dict[str, str]:
        traits = {
            "shapes": str(sorted((name, array.shape) for name, array in feeds.items())),
            "size": str(sum(array.size for array in feeds.values()).bit_length()),
        }
        for name, array in feeds.items():
            if array.size <= _SMALL and array.dtype.kind in "biu":
                traits[f"input {name}"] = str(array.tolist())
        for trait, values in self._values.items():
            if len(values) > MOST_VALUES:
                traits[trait] = MANY
        return traits


def _kind(feeds: dict[str, Any]) -> tuple[Any, ...]:
    kind = []
    for array in feeds.values():
        kind.append(array.shape)
        if array.size <= _SMALL and array.dtype.kind in "biu":
            kind.append(array.tobytes())
    return tuple(kind)


def _is_over(run: Run, size: int, is_new: bool) -> bool:
    # A decoder's token and cache are new at each step. That must not cut a kept run to pieces.
    if is_new and (run.traits is None or run.calls > MOST_VALUES):
        return True
    return (run.load >= _RUN_LOAD and run.calls >= _LEAST_CALLS) or run.load + size > _MOST_LOAD


def _copied(feeds: dict[str, Any]) -> list[Any]:
    return [(name, _code(each.dtype), each.shape, each.tobytes()) for name, each in feeds.items()]


@functools.lru_cache(maxsize=None)
def _code(dtype: Any) -> str:
    """numpy spells it anew each time."""
    return str(dtype.str)
