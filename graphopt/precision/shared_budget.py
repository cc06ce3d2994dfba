"""One ladder for the layers of several models, which a judge of the whole application climbs."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

from graphopt.precision.climbing import first_height, lowest_height
from graphopt.precision.ladder import Ladder
from graphopt.precision.layer import Offer
from graphopt.precision.search import Search, Setback

Forms = list[list[Offer]]  # for each model

_UNSEEN = 0.3  # of the allowed harm: what a model is taken to do if the judge saw none of it


def choose_together(
    searches: Sequence[Search],
    shares: Sequence[float],
    overshoot: Callable[[Forms], float],
    has_time: Callable[[], bool],
) -> None:
    """Sets each search's `offers`. `overshoot` asks the judge for the loss over the one allowed.

    A judge counts changes, so its loss goes with the root of the harm.
    """
    for search in searches:
        search.submit_to_judge()
    weights = [1.0] * len(searches)
    if len(searches) > 1 and has_time():
        weights = [_weight(searches, search, overshoot) for search in searches]
    layers = [
        [rung._replace(cost=rung.cost * share, harm=rung.harm * weight) for rung in rungs]
        for search, share, weight in zip(searches, shares, weights, strict=True)
        for rungs in search.rungs()
    ]
    rest = (
        search.ladder.fixed_cost * share for search, share in zip(searches, shares, strict=True)
    )
    ladder = Ladder(layers, sum(rest))

    def forms_at(height: int) -> Forms:
        offers = iter(ladder.offers(height))
        return [search.settled(list(islice(offers, len(search.layers)))) for search in searches]

    height, is_late = lowest_height(ladder, lambda at: overshoot(forms_at(at)) ** 2, has_time)
    for search, offers in zip(searches, forms_at(height), strict=True):
        search.offers = offers
        if is_late:
            search.setbacks[Setback.TIME] = ""


def _weight(searches: Sequence[Search], one: Search, overshoot: Callable[[Forms], float]) -> float:
    """How much this model's harm counts in the application, from one run with it alone narrowed."""
    height = first_height(one.ladder)
    harm = one.ladder.harms[height]
    if not harm:
        return 1
    forms = [each.offers_at(height if each is one else each.ladder.top) for each in searches]
    seen = overshoot(forms) ** 2
    return min(max(seen, _UNSEEN * min(harm, 1)), 1e4) / harm if not math.isnan(seen) else 1
