"""Chooses a form for each layer of a float model: the cheapest that keep the floor together."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from graphopt.analysis.sizes import sizes_given, usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.io.packing import pack
from graphopt.ir.rewriter import Rewriter
from graphopt.measure.stopwatch import in_turns, speedup
from graphopt.measure.worker import Child
from graphopt.precision.examples import Examples
from graphopt.precision.floor import Floor
from graphopt.precision.kinds import apply_offers, find_layers, settle_offers
from graphopt.precision.ladder import Ladder, Rung
from graphopt.precision.layer import Calibration, Offer
from graphopt.precision.remote import FAILURES
from graphopt.precision.search import lowest_height
from graphopt.precision.sensitivity import sensitivities
from graphopt.precision.store import Store
from graphopt.runtimes import Openable, Session, Values
from graphopt.targets import speeds_of

# What the whole file's bytes count beside its whole time. With four bits, size comes first.
_WORTH_OF_SIZE = {8: 0.05, 4: 4.0}
_NO_SLOWER = 0.97


@dataclass(frozen=True)
class Request:
    bits: int
    open_copy: Callable[[], Rewriter]  # of the float model, with its shapes proved
    store: Store
    deadline: float
    progress: Callable[[str], None]


class Quantizer:
    def __init__(
        self,
        request: Request,
        examples: Examples | None,
        floor_for: Callable[[], Floor] | None = None,
    ) -> None:
        """`floor_for` is asked once the examples have their answers."""
        self.request, self.examples = request, examples
        rewriter = request.open_copy()
        self.model, self.float = rewriter.model, pack(rewriter.model)
        self.layers = find_layers(self.model)
        self.floor: Floor | None = None
        if examples is not None and floor_for is not None:
            watches = dict.fromkeys(watch for layer in self.layers for watch in layer.watches())
            examples.run_reference(self.float, list(watches))
            self.floor = floor_for()
        self.typical, workloads = self._workloads(rewriter)
        self.calibration = Calibration(
            request.bits, self.model.opset, rewriter.target, workloads, request.store
        )
        self.studies = []
        for done, layer in enumerate(self.layers, 1):
            request.progress(f"study layers: {done} of {len(self.layers)}")
            self.studies.append(layer.study(self.calibration))
        self.weights = self._sensitivities()
        self.ladder = self._ladder(lambda _offer: True)
        self.height, self.timed_out, self.was_slower = 0, False, False

    @property
    def offers(self) -> list[Offer]:
        return self._offers_at(self.height)

    def choose(self) -> None:
        if self.floor is None:
            return
        self._search()
        if not all(offer.keeps_kernel for offer in self.offers) and self._is_slower():
            self.ladder, self.was_slower = self._ladder(lambda offer: offer.keeps_kernel), True
            self._search()

    def widen(self) -> bool:
        """After the written file has missed the floor. False if nothing is narrowed any more."""
        if self.height == self.ladder.top:
            return False
        self._search(above=self.height)
        return True

    def apply(self, rewriter: Rewriter) -> None:
        apply_offers(rewriter, self.offers, self.calibration)

    def _offers_at(self, height: int) -> list[Offer]:
        return settle_offers(self.model, self.studies, self.ladder.offers(height), self.calibration)

    def _workloads(self, rewriter: Rewriter) -> tuple[list[int], list[Estimate]]:
        """The lightest set and the median one: a decoder's step is unlike its prompt."""
        graph, speeds = self.model.graph, speeds_of(rewriter.target)
        usual = usual_sizes(graph.inputs)
        if self.examples is None:
            return [], [Estimate(speeds, usual)]
        shapes = self.examples.shapes
        keys = [tuple(each.items()) for each in shapes]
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
        if self.examples is not None and self.floor is not None and sites:
            deadline = time.monotonic() + (self.request.deadline - time.monotonic()) / 4
            with suppress(*FAILURES):  # then the layers' own errors rank them
                found = sensitivities(
                    self.float, sites, self.examples, self.floor.keep.measure, deadline
                )
        weights = iter(found)
        return [[next(weights) for _ in study.sites] for study in self.studies]

    def _ladder(self, allows: Callable[[Offer], bool]) -> Ladder:
        """A cost is a share of the float model's time, with a little for its size."""
        wholes = [
            max(each.of_all(self.model.graph.nodes), 1) for each in self.calibration.workloads
        ]
        worth = _WORTH_OF_SIZE[self.request.bits]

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

    def _search(self, above: int = -1) -> None:
        assert self.floor is not None
        floor = self.floor

        def overshoot(height: int) -> float:
            try:
                return floor.overshoot(self._candidate(height))
            except FAILURES:
                return math.inf

        self.height, self.timed_out = lowest_height(
            self.ladder, overshoot, floor.power, self.request.deadline, above
        )

    def _candidate(self, height: int) -> Openable:
        self.request.progress("round the weights")
        rewriter = self.request.open_copy()
        apply_offers(rewriter, self._offers_at(height), self.calibration)
        return pack(rewriter.model).openable

    def _is_slower(self) -> bool:
        """The estimate is for one kind of processor."""
        assert self.examples is not None
        sets = [self.examples.sets[index] for index in self.typical]
        self.request.progress("time")
        with suppress(*FAILURES), Child() as child:
            models = self.float.openable, self._candidate(self.height)
            return child.call(math.inf, _speedup, self.examples.runtime, *models, sets) < _NO_SLOWER
        return False


def _speedup(
    runtime: type[Session], before: Openable, after: Openable, sets: Sequence[Values]
) -> float:
    sessions = [runtime(before), runtime(after)]
    ratios = (speedup(*in_turns(sessions, [feeds, feeds], 0.3, least=3)).high for feeds in sets)
    return statistics.geometric_mean(ratios)
