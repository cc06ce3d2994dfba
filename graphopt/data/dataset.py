"""Input sets that are read when they are needed, so that memory doesn't grow with their number."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphopt.runtimes import Values

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class InputSet:
    label: str  # for messages: the name of its file, if it has one
    feeds: Values
    expected: Values = field(default_factory=dict)
    group: Hashable = None  # sets that share one stay on one side when the sets are split


class Dataset:
    def __init__(self, readers: Sequence[Callable[[], InputSet]] = ()) -> None:
        self._readers = readers

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, index: int) -> InputSet:
        return self._readers[index]()

    def __iter__(self) -> Iterator[InputSet]:
        return (read() for read in self._readers)

    @cached_property
    def shapes(self) -> list[Shapes]:
        """This reads every set, so one that is bad raises GraphoptError here."""
        return [shapes_of(each.feeds) for each in self]

    def first_feeds(self) -> Values | None:
        return self[0].feeds if self else None

    def part(self, places: slice) -> "Dataset":
        return Dataset(self._readers[places])

    def with_feeds(self, change: Callable[[InputSet], Values]) -> "Dataset":
        def changed(read: Callable[[], InputSet]) -> Callable[[], InputSet]:
            return lambda: replace(given := read(), feeds=change(given))

        return Dataset([changed(read) for read in self._readers])


def shapes_of(feeds: Values) -> Shapes:
    return {name: feed.shape for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
