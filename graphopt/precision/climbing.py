"""Finds the lowest height of a ladder at which the floor holds, in few trials."""

import math
from collections.abc import Callable

from graphopt.precision.ladder import Ladder

_CLOSE_ENOUGH = 0.015  # of the cost; a smaller gain is not worth a trial
_FIRST_TRY = 0.08  # of the cost; the first steps are so cheap that most models take them
_MOST_TRIALS = 7  # once one has passed
_AIM = 0.88  # of the harm that is allowed


def first_height(ladder: Ladder) -> int:
    most = ladder.costs[0] * (1 + _FIRST_TRY)
    return max(height for height, cost in enumerate(ladder.costs[:-1] or [0]) if cost <= most)


def lowest_height(
    ladder: Ladder, overshoot: Callable[[int], float], has_time: Callable[[], bool], above: int = -1
) -> tuple[int, bool]:
    """`overshoot` tries a height, and gives its harm over the one allowed.

    Also returns whether time ran out.
    """
    bad, good, trials = above, ladder.top, 0
    height = first_height(ladder) if above < 0 else ladder.first_within(ladder.harms[above] * 0.7)
    while not _is_settled(ladder, bad, good) and (trials < _MOST_TRIALS or good == ladder.top):
        if not has_time():
            return good, True
        height, trials = min(max(height, bad + 1), good - 1), trials + 1
        ratio = overshoot(height)
        bad, good = (bad, height) if ratio <= 1 else (height, good)
        # Each miss in a row aims lower, in case the loss does not fall as it should.
        aim = _AIM ** (trials if good == ladder.top else 1)
        at_floor = ladder.harms[height] * (max(1 / ratio, 0.01) if ratio else math.inf)
        lowest, height = (ladder.first_within(at_floor * each) for each in (1.2, aim))
        if ratio <= 1 and _is_settled(ladder, lowest - 1, good):
            break
        if bad >= 0 and not bad < height < good:
            height = ladder.first_within(math.sqrt(ladder.harms[bad] * ladder.harms[good]))
    return good, False


def _is_settled(ladder: Ladder, bad: int, good: int) -> bool:
    gain = ladder.costs[good] - ladder.costs[min(bad + 1, good)]
    return bad + 1 >= good or (good < ladder.top and gain < _CLOSE_ENOUGH * ladder.costs[good])
