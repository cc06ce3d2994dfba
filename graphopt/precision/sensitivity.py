"""How much harm an error does at each site, found by adding noise there and nowhere else."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphopt.data.decoder import counted
from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.proto import GraphProto, ModelProto
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe, ProbedSession, Reduction, intercept
from graphopt.measure.protos import add_node
from graphopt.precision.goal import Goal
from graphopt.precision.layer import NoiseSite
from graphopt.precision.reference import Reference
from graphopt.precision.streams import Carried, continued
from graphopt.runtimes import Values

_NOISE = 0.02  # of the results: about what eight bits do, and small enough to act linearly
_SILENCE = np.zeros((), np.float32)


def sensitivities(
    sites: Sequence[NoiseSite], goal: Goal, sets: int, calls: int, has_time: Callable[[], bool]
) -> Array:
    """For each site and each floor, the harm of a relative squared error of 1, on so many sets.

    In a stream an error adds up, so the same noise goes into so many `calls` that lead to a set.
    A site that was not tried gets the median.
    """
    reference = goal.reference
    places = list(dict.fromkeys(place for site in sites for place in site.sizes))
    harms, tries = np.zeros((len(sites), len(goal.floors))), np.zeros((len(sites), 1))
    # In a fixed but mixed order, so that a deadline leaves a fair sample.
    order = [i for i in np.random.default_rng(0).permutation(len(sites)).tolist() if sites[i].sizes]
    with reference.worker.hold(_NoisyModel, reference.model, places, goal.outputs.names) as noisy:
        for index in _varied(reference, sets):
            start = index
            while reference.carried[start] and index - start + 1 < calls:
                start -= 1
            stream = [
                (reference.feeds(at), reference.carried[at]) for at in range(start, index + 1)
            ]
            feeds, (want, reached) = stream[-1][0], noisy.call(_NoisyModel.run_quietly, stream)
            for done, at in enumerate(order, 1):
                if has_time() and not reached.isdisjoint(sites[at].sizes):
                    reference.progress(f"rank layers: {done} of {len(order)}")
                    got = noisy.call(_NoisyModel.run_with_noise, sites[at])
                    harms[at] += goal.harms(feeds, want, got) / _NOISE**2
                    tries[at] += 1
    harms /= np.maximum(tries, 1)
    usual = np.array([np.median(each[each > 0]) if each.any() else 1 for each in harms.T])
    # A measure may not see an error at all on so few sets; that does not make it harmless.
    return np.where(tries > 0, np.maximum(harms, usual / 1000), usual)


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


class _NoisyModel:
    """The worker's side. Each place has an input, whose numbers are added to its value."""

    def __init__(self, model: Packed, places: Sequence[Place], names: Sequence[str]) -> None:
        proto, self.names = ModelProto.FromString(model.message), names
        self.inputs = {place: f"#noise{number}" for number, place in enumerate(places)}
        for name in self.inputs.values():
            proto.graph.input.add(name=name).type.tensor_type.elem_type = dtypes.FLOAT
        intercept(proto.graph, self.inputs, self._add_noise)
        proto.ir_version = max(proto.ir_version, 4)
        probes = [Probe(place, Reduction.SHAPE) for place in places]
        probes += [Probe(Place(name)) for name in names]
        self.probed = ProbedSession(replace(model, message=proto.SerializeToString()), probes)

    def _add_noise(self, graph: GraphProto, place: Place, exact: str) -> None:
        add_node(graph, "Add", [exact, self.inputs[place]], place.name)

    def run_quietly(self, stream: Sequence[tuple[Values, Carried]]) -> tuple[Values, set[Place]]:
        """Also gives the places that these feeds reach."""
        self.stream, self.silence = stream, dict.fromkeys(self.inputs.values(), _SILENCE)
        self.shapes: dict[Place, list[Array]] = {}
        for feeds, _ in stream:
            for probe, shapes in self.probed.observe(feeds | self.silence).items():
                if probe.reduction is Reduction.SHAPE:
                    self.shapes.setdefault(probe.place, []).extend(shapes)
        return self._run(self.silence), {p for p in self.shapes if self.shapes[p]}

    def run_with_noise(self, site: NoiseSite) -> Values:
        rng = np.random.default_rng([ord(c) for place in site.sizes for c in place.name])
        noise = dict(self.silence)
        for place, size in site.sizes.items():
            if shapes := self.shapes.get(place):
                # The same noise must suit every call, and every pass of a loop.
                shape = np.where(np.ptp(shapes, 0) == 0, shapes[0], 1)
                even = rng.random(shape, np.float32) - 0.5
                noise[self.inputs[place]] = np.asarray(even * (size * _NOISE * 12**0.5), np.float32)
        return self._run(noise)

    def _run(self, noise: Values) -> Values:
        state = [name for _, carried in self.stream[1:] for name in carried.values() if name]
        feeds, got = self.stream[0][0], Values()
        for given, carried in self.stream:
            feeds = continued(given, carried, feeds, got) if got else given
            got = counted(feeds, self.probed.run(feeds | noise, [*self.names, *state]))
        return got
