"""Spends what the floors still allow after the ladder, whose steps may be too large for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.precision.layer import Offer


class Choice(NamedTuple):
    offer: Offer
    cost: float
    harms: Array  # to each floor


def spent(layers: Sequence[Sequence[Choice]], now: Sequence[Choice], room: Array) -> list[Choice]:
    """Makes layers cheaper, the best bargain first, while each floor has `room` for the harm."""
    chosen, room = list(now), np.maximum(room, 1e-300)

    def bargain(index: int, choice: Choice) -> float:
        more = ((choice.harms - now[index].harms) / room).max()
        return float((now[index].cost - choice.cost) / max(more, 1e-9))

    moves = [(at, each) for at, choices in enumerate(layers) for each in choices]
    left = room
    for index, choice in sorted(moves, key=lambda move: -bargain(*move)):
        more = choice.harms - chosen[index].harms
        if choice.cost < chosen[index].cost and (more <= left).all():
            chosen[index], left = choice, left - more
    return chosen
