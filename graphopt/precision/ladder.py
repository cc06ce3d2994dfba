"""Orders all ways to widen the layers: first the steps that undo the most harm for their cost."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from graphopt.precision.layer import Offer


class Rung(NamedTuple):
    offer: Offer
    cost: float
    harm: float


class Ladder:
    """At height 0 each layer has its cheapest form, and at the top each is as it was."""

    def __init__(self, layers: Sequence[Sequence[Rung]], fixed_cost: float) -> None:
        self.fixed_cost = fixed_cost  # of all that is no layer
        self.layers = [_worthwhile(rungs) for rungs in layers]
        steps = sorted(_steps(self.layers), key=lambda step: -step[0])
        self.widened = [index for _, index, _, _ in steps]
        self.costs = [fixed_cost + sum(rungs[0].cost for rungs in self.layers)]
        for _, _, cost, _ in steps:
            self.costs.append(self.costs[-1] + cost)
        self.harms = [0.0]
        for _, _, _, harm in reversed(steps):
            self.harms.append(self.harms[-1] + harm)
        self.harms.reverse()
        self.top = len(steps)

    def offers(self, height: int) -> list[Offer]:
        places = [0] * len(self.layers)
        for index in self.widened[:height]:
            places[index] += 1
        return [rungs[place].offer for rungs, place in zip(self.layers, places, strict=True)]

    def first_within(self, harm: float) -> int:
        return next(height for height, left in enumerate(self.harms) if left <= harm)


def _worthwhile(rungs: Sequence[Rung]) -> list[Rung]:
    """From the cheapest to the harmless, each step gaining less for its cost than the last."""
    hull: list[Rung] = []
    for rung in sorted(rungs, key=lambda rung: (rung.cost, rung.harm)):
        if hull and rung.harm >= hull[-1].harm:
            continue
        while len(hull) > 1 and _gain(hull[-2], hull[-1]) <= _gain(hull[-1], rung):
            hull.pop()
        hull.append(rung)
    return hull


def _gain(lower: Rung, upper: Rung) -> float:
    return (lower.harm - upper.harm) / (upper.cost - lower.cost)


def _steps(layers: Sequence[Sequence[Rung]]) -> Iterator[tuple[float, int, float, float]]:
    for index, rungs in enumerate(layers):
        for lower, upper in pairwise(rungs):
            yield _gain(lower, upper), index, upper.cost - lower.cost, lower.harm - upper.harm
