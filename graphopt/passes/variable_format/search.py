"""Finds regions of the graph that cost less in another layout.

A region grows from a conversion, always by the neighbour that looks cheapest, and also through
steps that cost more at first. Then it is cut back to the size at which it gained most.
"""

import heapq
from collections.abc import Iterator
from itertools import count

from graphopt.ir.graph import Model
from graphopt.passes.variable_format.costs import Cost
from graphopt.passes.variable_format.family import roots
from graphopt.passes.variable_format.layouts import Layout
from graphopt.passes.variable_format.ledger import Account, Ledger
from graphopt.passes.variable_format.sites import Arrangement, Site

Move = tuple[Site, Arrangement]

# How many moves a region may repeat that others have tried. This keeps the search linear.
_PATIENCE = 24


def gainful_regions(model: Model) -> list[list[Move]]:
    """No site is in two regions. Each region gains once those before it are rearranged."""
    seeds = list(roots(model))
    if not seeds:
        return []
    search = _Search(Ledger(model))
    regions = []
    for root, scope in seeds:
        account = search.ledger.account(root, scope)
        wanted = (layout for (_, layout), users in list(account.wanted.items()) if users)
        for layout in dict.fromkeys([account.made, *wanted]):
            if any(account.cost) and (region := search.grow(account, layout)):
                regions.append(region)
    return regions


class _Search:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._tried: set[Move] = set()

    def grow(self, seed: Account, layout: Layout) -> list[Move]:
        """Bring the sites around `seed` to `layout`, and so on from each of those."""
        ledger, serial = self.ledger, count()
        frontier: list[tuple[Cost, int, Move]] = []
        reached: set[tuple[Account, Layout]] = set()

        def reach(account: Account, wanted: Layout) -> None:
            if (account, wanted) not in reached:
                reached.add((account, wanted))
                for move in self._moves(account, wanted):
                    heapq.heappush(frontier, (self._try(move), next(serial), move))

        reach(seed, layout)
        region: list[Move] = []
        total = best = Cost()
        best_size = repeats = 0
        while frontier and repeats < _PATIENCE:
            site, arrangement = move = heapq.heappop(frontier)[2]
            if site in ledger.arrangements:
                continue
            repeats += move in self._tried
            self._tried.add(move)
            region.append(move)
            total = total.plus(ledger.arrange(site, arrangement))
            if total.is_gain and total < best:
                best, best_size = total, len(region)
            for port, account in ledger.accounts(site):
                reach(account, port.arranged(account.family.layouts[port.value], arrangement))
        for site, _ in reversed(region[best_size:]):
            ledger.arrange(site, None)
        return region[:best_size]

    def _moves(self, account: Account, wanted: Layout) -> Iterator[Move]:
        for site, port in self.ledger.members(account):
            layout = account.family.layouts[port.value]
            if layout != wanted and site not in self.ledger.arrangements:
                arrangement = site.arrangement_for(port, layout, wanted)
                if arrangement and arrangement != site.unchanged and site.allows(arrangement):
                    yield site, arrangement

    def _try(self, move: Move) -> Cost:
        change = self.ledger.arrange(*move)
        self.ledger.arrange(move[0], None)
        return change
