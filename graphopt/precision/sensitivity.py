"""How much harm an error does at each site, found by adding noise there and nowhere else."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.proto import GraphProto, ModelProto
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe, ProbedSession, Reduction, intercept
from graphopt.measure.protos import add_node
from graphopt.measure.quality.measures import Measure
from graphopt.precision.layer import NoiseSite
from graphopt.precision.reference import Reference
from graphopt.runtimes import Values

_NOISE = 0.02  # of the results: about what eight bits do, and small enough to act linearly
_ENOUGH_SECONDS = 8  # after which no further input set is begun
_MOST_SETS = 4
_SILENCE = np.zeros((), np.float32)


def sensitivities(
    model: Packed,
    sites: Sequence[NoiseSite],
    reference: Reference,
    measure: Measure,
    deadline: float,
) -> list[float]:
    """The harm for a relative squared error of 1. A site that was not tried gets the median."""
    places = list(dict.fromkeys(place for site in sites for place in site.sizes))
    harms: list[list[float]] = [[] for _ in sites]
    # In a fixed but mixed order, so that a deadline leaves a fair sample.
    order = [i for i in np.random.default_rng(0).permutation(len(sites)).tolist() if sites[i].sizes]
    start = time.monotonic()
    with reference.worker.hold(_NoisyModel, model, places, reference.output) as noisy:
        for index in reference.calibrating[:_MOST_SETS]:
            want = noisy.call(_NoisyModel.run_quietly, reference.sets[index].feeds)
            for done, place in enumerate(order, 1):
                if time.monotonic() > deadline:
                    break
                reference.progress(f"rank layers: {done} of {len(order)}")
                got = noisy.call(_NoisyModel.run_with_noise, sites[place])
                harms[place].append(_harm(measure, want, got) / _NOISE**2)
            if time.monotonic() > start + _ENOUGH_SECONDS:
                break
    means = [statistics.fmean(each) if each else None for each in harms]
    usual = statistics.median([mean for mean in means if mean] or [1])
    # A measure may not see an error at all on so few sets; that does not make it harmless.
    return [usual if mean is None else max(mean, usual / 1000) for mean in means]


def _harm(measure: Measure, want: Array, got: Array) -> float:
    if not isinstance(want, np.ndarray) or want.dtype.kind != "f" or not want.size:
        return float(not np.array_equal(want, got))
    if want.shape != got.shape:
        return 1
    return max(measure.harm(*(np.nan_to_num(each, posinf=0, neginf=0) for each in (want, got))), 0)


class _NoisyModel:
    """The worker's side. Each place has an input, whose numbers are added to its value."""

    def __init__(self, model: Packed, places: Sequence[Place], output: str) -> None:
        proto, self.output = ModelProto.FromString(model.message), output
        self.inputs = {place: f"#noise{number}" for number, place in enumerate(places)}
        for name in self.inputs.values():
            proto.graph.input.add(name=name).type.tensor_type.elem_type = dtypes.FLOAT
        intercept(proto.graph, self.inputs, self._add_noise)
        proto.ir_version = max(proto.ir_version, 4)
        shapes = (Probe(place, Reduction.SHAPE) for place in places)
        self.probed = ProbedSession(replace(model, message=proto.SerializeToString()), shapes)

    def _add_noise(self, graph: GraphProto, place: Place, exact: str) -> None:
        add_node(graph, "Add", [exact, self.inputs[place]], place.name)

    def run_quietly(self, feeds: Values) -> Array:
        self.feeds = feeds | dict.fromkeys(self.inputs.values(), _SILENCE)
        self.shapes = {probe.place: seen for probe, seen in self.probed.observe(self.feeds).items()}
        return self._run(self.feeds)

    def run_with_noise(self, site: NoiseSite) -> Array:
        rng = np.random.default_rng([ord(c) for place in site.sizes for c in place.name])
        feeds = dict(self.feeds)
        for place, size in site.sizes.items():
            if shapes := self.shapes.get(place):
                # In a loop, the same noise must suit every pass.
                shape = np.where(np.ptp(shapes, 0) == 0, shapes[0], 1)
                even = rng.random(shape, np.float32) - 0.5
                feeds[self.inputs[place]] = np.asarray(even * (size * _NOISE * 12**0.5), np.float32)
        return self._run(feeds)

    def _run(self, feeds: Values) -> Array:
        return np.asarray(self.probed.answers(feeds, [self.output])[self.output])
