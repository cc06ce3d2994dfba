"""Finds regions of the graph that cost less in another layout.

A region grows from a conversion, always by the neighbour that looks cheapest, and also through
steps that cost more at first. Then it is cut back to the size at which it gained most.
"""

import heapq
from collections.abc import Iterator
from itertools import count

from graphopt.ir.graph import Model
from graphopt.passes.variable_format.costs import FREE
from graphopt.passes.variable_format.family import roots
from graphopt.passes.variable_format.layouts import Layout, shape_of
from graphopt.passes.variable_format.ledger import Account, Entry, Ledger
from graphopt.passes.variable_format.sites import Arrangement, Site

Move = tuple[Site, Arrangement]

# Two limits keep the search linear. A region gives up after this many moves that others have tried
# in vain, or this many in a row that leave it with more nodes than at its best, and save none.
_REPEATS = 12
_PATIENCE = 12


def gainful_regions(model: Model) -> list[list[Move]]:
    """No site is in two regions. Each region gains once those before it are rearranged."""
    # Vectors are mostly shape arithmetic, and have no order to change.
    seeds = [(root, scope) for root, scope in roots(model) if len(shape_of(root)) > 1]
    if not seeds:
        return []
    search = _Search(Ledger(model))
    regions = []
    for root, scope in seeds:
        account = search.ledger.account(root, scope)
        if not search.ledger.members(account):
            continue
        for layout in dict.fromkeys([account.made, *(demand[1] for demand in account.wanted)]):
            if any(search.ledger.cost(account)) and (region := search.grow(account, layout)):
                regions.append(region)
    return regions


class _Search:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._moved: set[Site] = set()
        self._tried: set[Move] = set()

    def grow(self, seed: Account, layout: Layout) -> list[Move]:
        """Bring the sites around `seed` to `layout`, and so on from each of those."""
        ledger, serial = self.ledger, count()
        frontier: list[tuple[int, int, Move, list[Entry]]] = []
        reached: set[tuple[Account, Layout]] = set()

        def reach(account: Account, wanted: Layout) -> None:
            if (account, wanted) not in reached:
                reached.add((account, wanted))
                for move in self._moves(account, wanted):
                    entries = ledger.entries(*move)
                    lacking = sum(not entry.account.has(entry.new) for entry in entries)
                    heapq.heappush(frontier, (lacking, next(serial), move, entries))

        reach(seed, layout)
        region: list[tuple[Move, list[Entry]]] = []
        total = best = FREE
        best_size = repeats = behind = 0
        while frontier and repeats < _REPEATS and behind < _PATIENCE:
            *_, move, entries = heapq.heappop(frontier)
            if move[0] in self._moved:
                continue
            repeats += move in self._tried
            self._tried.add(move)
            self._moved.add(move[0])
            region.append((move, entries))
            change = ledger.post(*move, entries)
            total = total.plus(change)
            if total.is_gain and total < best:
                best, best_size, repeats = total, len(region), 0
            behind = behind + 1 if total.nodes > best.nodes and change.nodes >= 0 else 0
            for entry in entries:
                reach(entry.account, entry.new)
        for (site, _), entries in reversed(region[best_size:]):
            self._moved.remove(site)
            ledger.take_back(entries)
        return [move for move, _ in region[:best_size]]

    def _moves(self, account: Account, wanted: Layout) -> Iterator[Move]:
        for site, port in self.ledger.members(account):
            layout = account.family.layouts[port.value]
            if layout != wanted and site not in self._moved:
                arrangement = site.arrangement_for(port, layout, wanted)
                if arrangement and arrangement != site.unchanged and site.allows(arrangement):
                    yield site, arrangement
