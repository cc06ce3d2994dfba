"""A bounded random sample of one model's runs of calls, in a folder that all processes share.

Each run draws a random priority, and those with the lowest stay. That is a uniform sample of all
processes, however long they run. A run is a file from its first call on, so a kill loses little.
"""

from __future__ import annotations

import contextlib
import marshal
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

MIB = 2**20
# A run's load is its bytes, or more if they are few. So one bound limits the number of runs too.
LEAST_LOAD = MIB
UNIFORM_LOAD = 96 * MIB
RARE_LOAD = 32 * MIB  # for runs with traits that the uniform sample lacks
_PRUNE_EVERY = 24 * MIB

MOST_VALUES = 16  # a trait with more, such as a token, tells no kinds of calls apart
MANY = "many"  # the value of such a trait
_MARSHAL_VERSION = 4  # the same in every Python that the hook runs in
_SUFFIX = ".run"


class Stored(NamedTuple):
    priority: float
    load: int
    traits: dict[str, str]  # of its first call: its shapes, its size, and its small integers
    path: str


class Reservoir:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.threshold = 1.0  # a run of a higher priority would not stay in the uniform sample
        self._traits: dict[float, dict[str, str]] = {}
        self._unpruned = _PRUNE_EVERY  # so that a short-lived process prunes too

    def store(self, old: Stored | None, new: Stored, calls: list[Any]) -> Stored | None:
        """Adds calls to a run's file. None if the run has been dropped from the sample."""
        new = new._replace(path=f"{self.folder}{os.sep}{new.priority!r}_{new.load}{_SUFFIX}")
        self._traits[new.priority] = new.traits
        try:
            if old is not None and old.path != new.path:
                os.rename(old.path, new.path)
            with open(new.path, "r+b" if old else "wb") as file:
                file.seek(0, os.SEEK_END)
                if old is None:
                    file.write(marshal.dumps(new.traits, _MARSHAL_VERSION))
                file.write(marshal.dumps(calls, _MARSHAL_VERSION))
        except FileNotFoundError:
            return None
        self._unpruned += new.load - (old.load if old else 0)
        if self._unpruned >= _PRUNE_EVERY:
            self.prune()
        return new

    def prune(self) -> list[Stored]:
        """Deletes the runs that are not in the sample, and gives the others."""
        runs = sorted(self._list(), key=lambda run: run.priority)
        count = load = 0
        while count < len(runs) and load < UNIFORM_LOAD:
            load += runs[count].load
            count += 1
        if load >= UNIFORM_LOAD:
            self.threshold = min(self.threshold, runs[count - 1].priority)
        kept = runs[:count] + _rare(runs[:count], runs[count:])
        self._traits = {run.priority: run.traits for run in kept}
        for run in runs:
            if run.priority not in self._traits:
                with contextlib.suppress(OSError):  # another process was first
                    os.remove(run.path)
        self._unpruned = 0
        return kept

    def _list(self) -> Iterator[Stored]:
        for name in os.listdir(self.folder):
            if name.endswith(_SUFFIX):
                priority, load = name[: -len(_SUFFIX)].split("_")
                path = self.folder + os.sep + name
                traits = self._traits.get(float(priority)) or next(records(path), None)
                if traits is not None:
                    yield Stored(float(priority), int(load), traits, path)


def records(path: str) -> Iterator[Any]:
    """A run's traits, and then lists of its calls, as far as they were written."""
    with contextlib.suppress(EOFError, FileNotFoundError), open(path, "rb") as file:
        while True:
            yield marshal.load(file)


def _rare(uniform: list[Stored], others: list[Stored]) -> list[Stored]:
    values = defaultdict(set)
    for run in uniform + others:
        for trait, value in run.traits.items():
            values[trait].add(value)
    telling = [name for name, seen in values.items() if MANY not in seen]
    chosen: list[Stored] = []
    room = RARE_LOAD
    # A switch has the fewest values, and matters most.
    for trait in sorted(telling, key=lambda name: len(values[name])):
        covered = {run.traits.get(trait) for run in uniform + chosen}
        for run in others:
            if run.traits.get(trait) not in covered and (run.load <= room or not chosen):
                covered.add(run.traits.get(trait))
                chosen.append(run)
                room -= run.load
    return chosen
