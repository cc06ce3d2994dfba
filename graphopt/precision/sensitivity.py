"""How much harm an error does at each site, found by adding noise there and nowhere else."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.precision.goal import Goal
from graphopt.precision.layer import NoiseSite
from graphopt.precision.noisy import NOISE, NoisyBlocks, NoisyModel
from graphopt.precision.reference import Reference

# Of sites that are alike. On SmolLM2, 3 chose as well as all 30.
_FOLLOWED = 5
_TINY = 1e-30


def sensitivities(
    sites: Sequence[NoiseSite],
    goal: Goal,
    sets: int,
    calls: int,
    has_time: Callable[[], bool],
    by_blocks: bool = False,
) -> Array:
    """For each site and each floor, the harm of a relative squared error of 1, on so many sets.

    In a stream an error adds up, so the same noise goes into so many `calls` that lead to a set.
    `by_blocks` is for single calls. Most noise then runs only to the end of its own block.
    A site that was not tried gets the median.
    """
    reference, kind = goal.reference, NoisyBlocks if by_blocks else NoisyModel
    places = list(dict.fromkeys(place for site in sites for place in site.sizes))
    harms, tries = np.zeros((len(sites), len(goal.floors))), np.zeros((len(sites), 1))
    changes = np.zeros((len(sites), 1))
    # In a fixed but mixed order, so that a deadline leaves a fair sample.
    order = [i for i in np.random.default_rng(0).permutation(len(sites)).tolist() if sites[i].sizes]
    with reference.worker.hold(kind, reference.model, places, goal.outputs.names) as noisy:
        roles = noisy.call(NoisyBlocks.roles, sites) if by_blocks else range(len(sites))
        groups = _grouped(roles)
        followed = {at for group in groups for at in _spread(group)}
        for index in _varied(reference, sets):
            start = index
            while reference.carried[start] and index - start + 1 < calls:
                start -= 1
            stream = [
                (reference.feeds(at), reference.carried[at]) for at in range(start, index + 1)
            ]
            feeds, (want, reached) = stream[-1][0], noisy.call(kind.run_quietly, stream)
            for done, at in enumerate(order, 1):
                if not has_time() or reached.isdisjoint(sites[at].sizes):
                    continue
                reference.progress(f"rank layers: {done} of {len(order)}")
                if by_blocks:
                    changes[at] += noisy.call(NoisyBlocks.change, sites[at])
                if not changes[at]:  # nothing tells of it but the outputs
                    followed.add(at)
                if at in followed:
                    got = noisy.call(kind.run_with_noise, sites[at])
                    harms[at] += goal.harms(feeds, want, got) / NOISE**2
                tries[at] += 1
    harms, changes = harms / np.maximum(tries, 1), changes / np.maximum(tries, 1)
    for group in groups:
        known = [at for at in group if at in followed and changes[at]]
        others = [at for at in group if at not in followed]
        if known and others:
            rates = np.log(harms[known] / changes[known] + _TINY)
            between = np.stack([np.interp(others, known, each) for each in rates.T], 1)
            harms[others] = changes[others] * np.exp(between)
        else:
            tries[others] = 0
    usual = np.array([np.median(each[each > 0]) if each.any() else 1 for each in harms.T])
    # A measure may not see an error at all on so few sets; that does not make it harmless.
    return np.where(tries > 0, np.maximum(harms, usual / 1000), usual)


def _grouped(roles: Sequence[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for at, role in enumerate(roles):
        groups[role].append(at)
    return list(groups.values())


def _spread(group: Sequence[int]) -> list[int]:
    """Those whose noise is followed to the outputs."""
    return [group[round(place)] for place in np.linspace(0, len(group) - 1, _FOLLOWED)]


def _varied(reference: Reference, count: int) -> list[int]:
    """Evenly spaced sets, and one for each setting of the switches that may choose a branch."""
    indices, by_switches = reference.split.calibrating, dict[tuple[bytes, ...], int]()
    for index in indices:
        feeds = reference.feeds(index).values()
        switches = (
            feed.tobytes()
            for feed in feeds
            if getattr(feed, "dtype", 0) == np.bool_ and feed.size == 1
        )
        by_switches[tuple(switches)] = index
    spaced = indices[:: -max(len(indices) // count, 1)]  # from the end, where streams are long
    return list(dict.fromkeys([*by_switches.values(), *spaced]))[: max(count, len(by_switches))]
