"""Puts items on one of two sides at the least cost, as a minimum cut."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

_INSIDE, _OUTSIDE = object(), object()


class Cut:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def prefer(self, item: Hashable, gain: float) -> None:
        """What it saves to have the item inside. That may be negative, or infinite."""
        self._link(*((_INSIDE, item) if gain > 0 else (item, _OUTSIDE)), abs(gain))

    def bind(self, items: Iterable[Hashable], cost: float) -> None:
        """The cost is paid once unless all are on one side. None stands for the outside."""
        first, second = object(), object()
        self._link(first, second, cost)
        for item in items:
            self._link(_OUTSIDE if item is None else item, first, math.inf)
            self._link(second, _OUTSIDE if item is None else item, math.inf)

    def require(self, item: Hashable, other: Hashable, cost: float = math.inf) -> None:
        """The cost is paid if the item is inside without the other."""
        self._link(item, _OUTSIDE if other is None else other, cost)

    def inside(self) -> set[Hashable]:
        """The smallest of the best choices."""
        room = self._room
        for start in list(room[_INSIDE]):
            while room[_INSIDE][start] > 0 and _OUTSIDE in (before := self._reach(start)):
                path, end = [(_INSIDE, start)], _OUTSIDE
                while end != start:
                    path.append((before[end], end))
                    end = before[end]
                flow = min(room[a][b] for a, b in path)
                for a, b in path:
                    room[a][b] -= flow
                    room[b][a] += flow
        return set(self._reach(_INSIDE))

    def _link(self, a: Hashable, b: Hashable, room: float) -> None:
        self._room[a][b] = self._room[a].get(b, 0) + room
        self._room[b].setdefault(a, 0)

    def _reach(self, start: Hashable) -> dict[Hashable, object]:
        """Each item that flow can reach, with the one before it, as far as the outside."""
        before: dict[Hashable, object] = {_INSIDE: _INSIDE, start: _INSIDE}
        queue = [start]
        for item in queue:
            for other, room in self._room[item].items():
                if room > 0 and other not in before:
                    before[other] = item
                    if other is _OUTSIDE:
                        return before
                    queue.append(other)
        return before
