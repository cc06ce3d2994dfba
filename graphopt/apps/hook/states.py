"""Notices that an output comes back as an input. It goes by value, since programs copy arrays."""

from __future__ import annotations

from collections import Counter
from typing import Any
from zlib import crc32

_MOST_READ = 1024  # elements of an array that make its fingerprint
_MOST_OUTPUTS = 2048
_LOOKS = 64  # calls after a sampled one in which its outputs are looked for


def fingerprint(array: Any) -> tuple[Any, int]:
    """Of an array of numbers."""
    return array.shape, crc32((array if array.size <= _MOST_READ else _spread(array)).tobytes())


def is_distinctive(array: Any) -> bool:
    """Whether an equal array is unlikely to turn up by chance, as zeros or a label would."""
    numbers = _spread(array)
    if array.dtype.kind == "f" and (numbers != numbers.round()).any():
        return True
    return len(set(numbers.tolist())) >= 4


def _spread(array: Any) -> Any:
    return array.flat[:: array.size // _MOST_READ | 1]


class LinkFinder:
    """Finds one link by which streams can be followed. The others are found after the run."""

    def __init__(self) -> None:
        self.link: tuple[str, str] | None = None  # the output, and the input
        self.looks_left = self._remembered = 0
        self._outputs: dict[Any, tuple[str, Any]] = {}
        self._shapes: set[Any] = set()  # of those outputs
        self._votes: Counter[tuple[str, str]] = Counter()

    @property
    def is_sure(self) -> bool:
        """Not at once: a decoder's first call also gives a cache that is fed back only once."""
        return self.link is not None and self._votes[self.link] >= 8

    def remember(self, prints: dict[str, Any], run: Any) -> None:
        if len(self._outputs) > _MOST_OUTPUTS:
            self._outputs.clear()
            self._shapes.clear()
        for name, each in prints.items():
            self._outputs[each] = name, run
            self._shapes.add(each[0])
        # With many streams in turn, an output comes back late. Looking so far every time is slow.
        self.looks_left = max(self.looks_left, 1 if self._remembered % _LOOKS else _LOOKS)
        self._remembered += 1

    def look(self, feeds: dict[str, Any]) -> Any:
        """The run that these inputs continue, or None."""
        self.looks_left -= 1
        runs = {}
        for name, array in feeds.items():
            if array.shape in self._shapes and array.dtype.kind in "biuf":
                output, run = self._outputs.pop(fingerprint(array), ("", None))
                if run is not None and is_distinctive(array):
                    runs[output, name] = run
        if not runs:
            return None
        self._votes.update(runs.keys())
        self.link = max(self._votes, key=self._votes.__getitem__)
        return runs.get(self.link)
