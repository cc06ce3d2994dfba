"""Chooses a form for each layer of a float model: the cheapest that keep the floor together."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from graphopt.analysis.sizes import sizes_given, usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.data.dataset import Dataset
from graphopt.io.packing import openable, pack
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.measure.quality.keep import Keep
from graphopt.measure.stopwatch import in_turns, speedup
from graphopt.measure.true_half import truly_rounded
from graphopt.measure.worker import Worker
from graphopt.options import NARROW_BITS
from graphopt.precision.climbing import lowest_height
from graphopt.precision.floor import Floor
from graphopt.precision.kinds import Kinds
from graphopt.precision.ladder import Ladder, Rung
from graphopt.precision.layer import Calibration, Offer
from graphopt.precision.reference import Reference
from graphopt.precision.sensitivity import sensitivities
from graphopt.precision.store import Store
from graphopt.runtimes import Mode, Openable, RunFailed, Session, Values
from graphopt.targets import speeds_of

# What the whole file's bytes count beside its whole time. With four bits, size comes first.
_WORTH_OF_SIZE = {"fp16": 1.0, "int8": 0.05, "int4": 4.0}
_NO_SLOWER = 0.97  # two sessions of one file differ by about as much


class Goal(NamedTuple):
    output: str
    keep: Keep | None  # None stands for the default


@dataclass(frozen=True)
class Request:
    dtype: str
    sets: Dataset
    goal: Goal | None  # without one, each layer takes its cheapest form
    deadline: float
    runtime: type[Session]  # for the candidates
    build: Callable[[Sequence[Offer]], Model]
    worker: Worker
    store: Store
    progress: Callable[[str], None]


class Search:
    def __init__(self, rewriter: Rewriter, request: Request) -> None:
        """Calibrates the float model, whose shapes must be proved, and studies its layers."""
        self.request, self.kinds = request, Kinds(request.dtype)
        self.model, self.float = rewriter.model, pack(rewriter.model)
        self.layers = self.kinds.find_layers(self.model)
        self.floor = self._calibrate() if request.sets else None
        self.typical, workloads = self._workloads(rewriter)
        bits, target = NARROW_BITS[request.dtype], rewriter.target
        self.calibration = Calibration(bits, self.model.opset, target, workloads, request.store)
        self.studies = []
        for done, layer in enumerate(self.layers, 1):
            request.progress(f"study layers: {done} of {len(self.layers)}")
            self.studies.append(layer.study(self.calibration))
        self.weights = self._sensitivities()
        self.ladder = self._ladder(lambda _offer: True)
        self.height, self.timed_out, self.was_slower = 0, False, False
        self.quality = math.nan  # of the last file that was measured

    def choices(self) -> Iterator[list[Offer]]:
        """The best one. Each further one is wider, for when a written file has missed the floor.

        They end where nothing is narrowed any more.
        """
        if self.floor is not None:
            self._climb(self.floor)
            if not all(offer.keeps_kernel for offer in self.offers) and self._is_slower():
                self.ladder, self.was_slower = self._ladder(lambda offer: offer.keeps_kernel), True
                self._climb(self.floor)
        while any(offer.form is not None for offer in self.offers):
            yield self.offers
            assert self.floor is not None
            self._climb(self.floor, above=self.height)
        self.quality = self.floor.best if self.floor else math.nan

    @property
    def offers(self) -> list[Offer]:
        return self._offers_at(self.height)

    def holds(self, file: Path, model: Model) -> bool:
        """Whether a written result keeps the floor, as deployed and on all sets."""
        if self.floor is None:
            return True
        self.quality = self.floor.measure(openable(file))
        if self.request.dtype == "fp16":
            self.quality = min(self.quality, self.floor.measure(*self._as_tried(model)))
        return self.quality >= self.floor.keep.floor

    def apply(self, rewriter: Rewriter, offers: Sequence[Offer], kept_wide: frozenset[str]) -> None:
        self.kinds.apply(rewriter, offers, replace(self.calibration, kept_wide=kept_wide))

    def _calibrate(self) -> Floor | None:
        request, goal = self.request, self.request.goal
        outputs = {value.name: value for value in self.model.graph.outputs}
        output = goal.output if goal else next(iter(outputs))
        reference = Reference(request.sets, output, request.worker, request.store, request.progress)
        probes = [probe for layer in self.layers for probe in layer.probes()]
        reference.run(self.float, probes, on_all_sets=request.dtype == "fp16")
        return goal and Floor(goal.keep, reference, outputs[output], request.runtime)

    def _offers_at(self, height: int) -> list[Offer]:
        offers = self.ladder.offers(height)
        return self.kinds.settle(self.model, self.studies, offers, self.calibration)

    def _workloads(self, rewriter: Rewriter) -> tuple[list[int], list[Estimate]]:
        """The lightest set and the median one: a decoder's step is unlike its prompt."""
        graph, speeds = self.model.graph, speeds_of(rewriter.target)
        usual = usual_sizes(graph.inputs)
        if not self.request.sets:
            return [], [Estimate(speeds, usual)]
        keys = [tuple(each.items()) for each in self.request.sets.shapes]
        sized = {
            key: Estimate(speeds, {**usual, **sizes_given(graph.inputs, dict(key))}) for key in keys
        }
        times = {key: estimate.of_all(graph.nodes) for key, estimate in sized.items()}
        order = sorted(range(len(keys)), key=lambda index: times[keys[index]])
        typical = {keys[index]: index for index in (order[0], order[len(order) // 2])}
        return list(typical.values()), [sized[key] for key in typical]

    def _sensitivities(self) -> list[list[float]]:
        sites = [site for study in self.studies for site in study.sites]
        found = [1.0] * len(sites)
        if self.floor is not None and sites:
            deadline = time.monotonic() + (self.request.deadline - time.monotonic()) / 4
            with suppress(RunFailed):  # then the layers' own errors rank them
                found = sensitivities(
                    self.float, sites, self.floor.reference, self.floor.keep.measure, deadline
                )
        weights = iter(found)
        return [[next(weights) for _ in study.sites] for study in self.studies]

    def _ladder(self, allows: Callable[[Offer], bool]) -> Ladder:
        """A cost is a share of the float model's time, with a little for its size."""
        wholes = [
            max(each.of_all(self.model.graph.nodes), 1) for each in self.calibration.workloads
        ]
        worth = _WORTH_OF_SIZE[self.request.dtype]

        def time_of(offer: Offer) -> float:
            return statistics.fmean(a / b for a, b in zip(offer.nanoseconds, wholes, strict=True))

        def rung(offer: Offer, weights: Sequence[float]) -> Rung:
            harm = sum(a * b for a, b in zip(offer.errors, weights, strict=False))
            cost = time_of(offer) + worth * offer.bytes / self.float.nbytes
            return Rung(offer, cost, harm if offer.form is None else max(harm, 1e-300))

        layers = []
        for study, weights in zip(self.studies, self.weights, strict=True):
            plain, *others = study.offers
            fast = [
                o for o in others if allows(o) and (o.keeps_kernel or time_of(o) < time_of(plain))
            ]
            layers.append([rung(offer, weights) for offer in (plain, *fast)])
        return Ladder(layers, max(1 + worth - sum(rungs[0].cost for rungs in layers), 0))

    def _climb(self, floor: Floor, above: int = -1) -> None:
        def overshoot(height: int) -> float:
            try:
                return floor.overshoot(*self._as_tried(self._candidate(height)))
            except RunFailed:
                return math.inf

        self.height, self.timed_out = lowest_height(
            self.ladder, overshoot, floor.power, self.request.deadline, above
        )

    def _candidate(self, height: int) -> Model:
        self.request.progress("round the weights")
        return self.request.build(self._offers_at(height))

    def _as_tried(self, model: Model) -> tuple[Openable, Mode]:
        """onnxruntime's CPU provider would hide what float16 does on a GPU."""
        if self.request.dtype == "fp16":
            return truly_rounded(model).openable, Mode.PLAIN
        return pack(model).openable, Mode.DEPLOYED

    def _is_slower(self) -> bool:
        """The estimate is for one kind of processor."""
        request = self.request
        sets = [request.sets[index].feeds for index in self.typical]
        models = self.float.openable, pack(self._candidate(self.height)).openable
        request.progress("time")
        with suppress(RunFailed):
            return request.worker.call(_speedup, request.runtime, *models, sets) < _NO_SLOWER
        return False


def _speedup(
    runtime: type[Session], before: Openable, after: Openable, sets: Sequence[Values]
) -> float:
    sessions = [runtime(before), runtime(after)]
    ratios = (speedup(*in_turns(sessions, [feeds, feeds], 0.3, least=3)).high for feeds in sets)
    return statistics.geometric_mean(ratios)
