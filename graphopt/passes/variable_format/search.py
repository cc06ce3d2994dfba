"""Finds regions of the graph that cost less in another layout.

A region grows from a conversion, always by the neighbour that looks cheapest, and also through
steps that cost more at first. Then it is cut back to the size at which it gained most.
"""

import heapq
from collections.abc import Iterator
from itertools import count

from graphopt.ir.graph import Model
from graphopt.ir.target import Target
from graphopt.passes.variable_format.copies import roots
from graphopt.passes.variable_format.costs import FREE
from graphopt.passes.variable_format.layouts import Layout, shape_of
from graphopt.passes.variable_format.pricing import Demands, PortChange, Prices
from graphopt.passes.variable_format.sites import Arrangement, Site

Move = tuple[Site, Arrangement]

# Two limits keep the search linear. A region gives up after this many moves that others have tried
# in vain, or this many in a row that leave it with more nodes than at its best, and save none.
_REPEATS = 12
_PATIENCE = 12


def gainful_regions(model: Model, target: Target) -> list[list[Move]]:
    """No site is in two regions. Each region gains once those before it are rearranged."""
    # Vectors are mostly shape arithmetic, and have no order to change.
    seeds = [(root, scope) for root, scope in roots(model) if len(shape_of(root)) > 1]
    if not seeds:
        return []
    search = _Search(Prices(model, target))
    regions = []
    for root, scope in seeds:
        demands = search.prices.demands(root, scope)
        if not search.prices.members(demands):
            continue
        for layout in dict.fromkeys([demands.made, *(demand[1] for demand in demands.wanted)]):
            if any(search.prices.cost(demands)) and (region := search.grow(demands, layout)):
                regions.append(region)
    return regions


class _Search:
    def __init__(self, prices: Prices) -> None:
        self.prices = prices
        self._moved: set[Site] = set()
        self._tried: set[Move] = set()

    def grow(self, seed: Demands, layout: Layout) -> list[Move]:
        """Bring the sites around `seed` to `layout`, and so on from each of those."""
        prices, serial = self.prices, count()
        frontier: list[tuple[int, int, Move, list[PortChange]]] = []
        reached: set[tuple[Demands, Layout]] = set()

        def reach(demands: Demands, wanted: Layout) -> None:
            if (demands, wanted) not in reached:
                reached.add((demands, wanted))
                for move in self._moves(demands, wanted):
                    changes = prices.changes(*move)
                    lacking = sum(not each.demands.has(each.new) for each in changes)
                    heapq.heappush(frontier, (lacking, next(serial), move, changes))

        reach(seed, layout)
        region: list[tuple[Move, list[PortChange]]] = []
        total = best = FREE
        best_size = repeats = behind = 0
        while frontier and repeats < _REPEATS and behind < _PATIENCE:
            *_, move, changes = heapq.heappop(frontier)
            if move[0] in self._moved:
                continue
            repeats += move in self._tried
            self._tried.add(move)
            self._moved.add(move[0])
            region.append((move, changes))
            change = prices.rearrange(*move, changes)
            total = total.plus(change)
            if total.is_gain and total < best:
                best, best_size, repeats = total, len(region), 0
            behind = behind + 1 if total.nodes > best.nodes and change.nodes >= 0 else 0
            for each in changes:
                reach(each.demands, each.new)
        for (site, _), changes in reversed(region[best_size:]):
            self._moved.remove(site)
            prices.take_back(changes)
        return [move for move, _ in region[:best_size]]

    def _moves(self, demands: Demands, wanted: Layout) -> Iterator[Move]:
        for site, port in self.prices.members(demands):
            layout = demands.copies.layouts[port.value]
            if layout != wanted and site not in self._moved:
                arrangement = site.arrangement_for(port, layout, wanted)
                if arrangement and arrangement != site.unchanged and site.allows(arrangement):
                    yield site, arrangement
