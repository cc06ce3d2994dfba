"""Chooses a form for each layer of a float model: the cheapest that keep the floors together."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import numpy as np

from graphopt.analysis.outputs import caches
from graphopt.analysis.sizes import sizes_given, usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.data.dataset import Dataset
from graphopt.data.decoder import KEPT_LOGITS, LOGITS, POSITIONS, TOKENS, first_token
from graphopt.io.packing import pack
from graphopt.ir import facts
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array
from graphopt.measure.blocks import LARGE_MODEL, session_for
from graphopt.measure.quality.keep import Keep
from graphopt.measure.stopwatch import Allowance, in_turns, speedup
from graphopt.measure.worker import Worker
from graphopt.options import NARROW_BITS
from graphopt.precision.branches import branch_probes, with_branches
from graphopt.precision.climbing import first_height, lowest_height
from graphopt.precision.floors import Outputs
from graphopt.precision.goal import Goal
from graphopt.precision.kinds import Kinds
from graphopt.precision.ladder import Ladder, Rung
from graphopt.precision.layer import Calibration, Offer, all_keep_kernels, narrows_any
from graphopt.precision.leftovers import Choice, spent
from graphopt.precision.reference import Reference
from graphopt.precision.sensitivity import sensitivities
from graphopt.precision.store import Store
from graphopt.runtimes import Openable, RunFailed, Session, Values
from graphopt.targets import speeds_of

# What the whole file's bytes count beside its whole time. With four bits, size comes first.
_WORTH_OF_SIZE = {"fp16": 1.0, "int8": 0.05, "int4": 4.0}
_NO_SLOWER = 0.97  # two sessions of one file differ by about as much
# Work is counted in estimated nanoseconds, so that every machine does the same.
_SETS_TO_A_SIDE, _WORK_TO_A_SIDE = (64, 1024), 5e8
_SETS_TO_RANK_ON, _CALLS_TO_RANK_ON, _WORK_TO_RANK = (1, 16), (1, 64), 6e9
_SHARES_OF_LEFTOVERS, _WORTH_A_TRIAL = (0.8, 0.3), 0.005  # the second of the cost
_LEAST_WORK = 1e6  # of a call, for what it takes to make it
_SECONDS, _RUNS_OF_ALL_SETS, _SECONDS_PER_BYTE = 420, 40, 2e-7  # the default limit is their sum


class Setback(Enum):
    """Why layers are wider than the floors ask for."""

    SLOWER = auto()  # integer arithmetic was, on this machine
    FAULT = auto()  # a candidate did not run
    TIME = auto()
    NO_GAIN = auto()  # of time, where only that is worth any loss


@dataclass(frozen=True)
class Request:
    dtype: str
    sets: Dataset
    keeps: Sequence[Keep] | None  # None if no quality is measured; outputs without one get defaults
    state: Mapping[str, str]
    seconds: float | None  # on the clock; None stands for the default, in processor time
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
        self.typical, workloads = self._workloads(rewriter)
        self._take(workloads)
        self.allowance = self._allowance()
        self.goal = self._calibrate() if request.sets else None
        bits, target = NARROW_BITS[request.dtype], rewriter.target
        self.calibration = Calibration(
            bits, self.model.opset, target, self._loads, request.store, request.progress
        )
        self.studies = []
        for done, layer in enumerate(self.layers, 1):
            request.progress(f"study layers: {done} of {len(self.layers)}")
            self.studies.append(layer.study(self.calibration))
        self.is_judged = False  # by the application, so that the floors are only a guide
        self.must_gain_time = False
        self.setbacks: dict[Setback, str] = {}
        self._floors = len(self.goal.floors) if self.goal else 1
        self._choices = self._priced()
        self._weigh(np.ones(self._floors))
        self.height, self.offers = 0, self.offers_at(0)
        self._tried: dict[tuple[Offer, ...], Array] = {}

    def choices(self) -> Iterator[list[Offer]]:
        """The best one. Each further one is wider, for when a written file has missed a floor.

        They end where nothing is narrowed any more.
        """
        if self.goal is not None:
            self._climb()
            if not all_keep_kernels(self.offers) and self._is_slower():
                self.keep_kernels(Setback.SLOWER)
        while narrows_any(self.offers):
            if self.must_gain_time and all_keep_kernels(self.offers):
                self.setbacks[Setback.NO_GAIN] = ""
                self.height, self.offers = self.ladder.top, self.offers_at(self.ladder.top)
                return
            yield (last := self.offers)
            if self.offers is last:
                is_on_ladder = last == self.offers_at(self.height)
                self._climb(above=self.height - (not is_on_ladder))

    def holds(self, file: Path, model: Model) -> bool:
        """Whether a written result keeps the floors, as deployed and on all sets."""
        try:
            return self.goal is None or self.goal.holds(file, model) or self.is_judged
        except RunFailed as failure:
            self.keep_kernels(Setback.FAULT, str(failure))
            return False

    def submit_to_judge(self) -> None:
        """Weighs the layers by the floors, and leaves out forms that are slower here."""
        self.is_judged = True
        if self.goal is None or not self.ladder.top:
            return
        try:
            self.balance()
            self.offers = self.offers_at(first_height(self.ladder))
            if not all_keep_kernels(self.offers) and self._is_slower():
                self.keep_kernels(Setback.SLOWER)
        except RunFailed as failure:
            self.keep_kernels(Setback.FAULT, str(failure))

    def apply(self, rewriter: Rewriter, offers: Sequence[Offer], kept_wide: frozenset[str]) -> None:
        self.kinds.apply(rewriter, offers, replace(self.calibration, kept_wide=kept_wide))

    def offers_at(self, height: int) -> list[Offer]:
        return self.settled(self.ladder.offers(height))

    def settled(self, offers: Sequence[Offer]) -> list[Offer]:
        return self.kinds.settle(self.model, self.studies, offers, self.calibration)

    def keep_kernels(self, setback: Setback, cause: str = "") -> None:
        """Searches again, among the forms that leave the arithmetic in float."""
        had_no_kernels = Setback.SLOWER in self.setbacks or Setback.FAULT in self.setbacks
        self.setbacks.setdefault(setback, cause)
        if had_no_kernels or self.request.dtype == "fp16":
            self.height, self.offers = self.ladder.top, self.offers_at(self.ladder.top)
        else:
            self._choices = [{o: each[o] for o in each if o.keeps_kernel} for each in self._choices]
            self._tried = {o: found for o, found in self._tried.items() if all_keep_kernels(o)}
            self._weigh(self._importance)
            if not self.is_judged:
                self._climb()

    def _sets_for(self, work: float, limits: tuple[int, int]) -> int:
        return int(np.clip(work / (self._wholes[-1] + _LEAST_WORK), *limits))

    def _allowance(self) -> Allowance:
        request = self.request
        if request.seconds is not None:
            return Allowance(request.seconds)
        runs = _RUNS_OF_ALL_SETS * len(request.sets) * self._wholes[-1] / 1e9
        seconds = _SECONDS + runs + _SECONDS_PER_BYTE * self.float.nbytes
        return Allowance(seconds, request.worker.processor_seconds)

    def _calibrate(self) -> Goal | None:
        request, graph = self.request, self.model.graph
        links = caches(graph) | dict(request.state)
        reference = Reference(
            self.float, request.sets, links, request.worker, request.store, request.progress
        )
        outputs = None if request.keeps is None else Outputs(graph, request.keeps, reference)
        if outputs is not None or request.state:
            most = self._sets_for(_WORK_TO_A_SIDE, _SETS_TO_A_SIDE)
            reference.answer_all(outputs.names if outputs else [], request.state, most)
        is_random = any(node.op in facts.RANDOM for node in self.model.walk())
        goal = Goal(outputs, request.dtype, request.runtime, is_random) if outputs else None
        # Float16 is fitted to no set, so all may show how large its values get.
        indices = reference.all if request.dtype == "fp16" else reference.split.calibrating
        probes = [probe for layer in self.layers for probe in layer.probes()]
        reference.calibrate([*probes, *branch_probes(self.model)], indices)
        self._take(with_branches(self._loads, self.model, request.store, len(indices)))
        return goal

    def _take(self, workloads: list[Estimate]) -> None:
        self._loads = workloads
        self._wholes = [max(each.of_all(self.model.graph.nodes), 1) for each in workloads]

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
        if KEPT_LOGITS not in (median := dict(keys[order[len(order) // 2]])):
            return list(typical.values()), [sized[key] for key in typical]
        # Such a set holds a prompt and its answer, which a user's program makes token by token.
        step = median | dict.fromkeys((TOKENS, POSITIONS), (1, 1))
        has_one_row = any(value.name == KEPT_LOGITS for value in graph.inputs)
        last = sizes_given(graph.outputs, {LOGITS: (1, 1)} if has_one_row else {})
        sizes = ({**usual, **last, **sizes_given(graph.inputs, each)} for each in (step, median))
        return list(typical.values()), [Estimate(speeds, each) for each in sizes]

    def _importance_of_workloads(self) -> list[float] | None:
        """All count alike, but a text takes one prompt and a step for each token of its answer."""
        feeds = self.request.sets[self.typical[-1]].feeds if self.typical else {}
        if KEPT_LOGITS not in feeds:
            return None
        step, prompt = self._wholes
        return [step * int(feeds[KEPT_LOGITS]), prompt]

    def _rank(self) -> Array:
        """For each noise site and each floor. Each floor's harms add up to 1."""
        sites = [site for study in self.studies for site in study.sites]
        found = np.ones((len(sites), self._floors))
        if self.goal is not None and sites:
            work, has_time = _WORK_TO_RANK / len(sites), self.allowance.part(1 / 4)
            cached = caches(self.model.graph)
            has_memory = self.request.state.keys() - cached.keys()
            calls = self._sets_for(work, _CALLS_TO_RANK_ON) if has_memory else 1
            sets = self._sets_for(work / calls, _SETS_TO_RANK_ON)
            by_blocks = calls == 1 and (bool(cached) or self.float.nbytes > LARGE_MODEL)
            with suppress(RunFailed):  # then the layers' own errors rank them
                found = sensitivities(sites, self.goal, sets, calls, has_time, by_blocks)
        return np.asarray(found / found.sum(0))

    def _priced(self) -> list[dict[Offer, Choice]]:
        """A cost is a share of the float model's time, with a little for its size."""
        worth, weights = _WORTH_OF_SIZE[self.request.dtype], iter(self._rank())
        importance = self._importance_of_workloads()

        def time_of(offer: Offer) -> float:
            shares = zip(offer.nanoseconds, self._wholes, strict=True)
            return statistics.fmean([part / whole for part, whole in shares], importance)

        def choice(offer: Offer, own: Sequence[Array]) -> Choice:
            harms = np.full(self._floors, 0 if offer.form is None else 1e-300)
            harms = harms + sum(
                error * each for error, each in zip(offer.errors, own, strict=False)
            )
            return Choice(offer, time_of(offer) + worth * offer.bytes / self.float.nbytes, harms)

        layers = []
        for offers, sites, _ in self.studies:
            own = [next(weights) for _ in sites]
            fast = (o for o in offers if o.keeps_kernel or time_of(o) < time_of(offers[0]))
            layers.append({offer: choice(offer, own) for offer in fast})
        return layers

    def rungs(self) -> list[list[Rung]]:
        return [
            [
                Rung(offer, cost, float(harms @ self._importance))
                for offer, cost, harms in each.values()
            ]
            for each in self._choices
        ]

    def _chosen(self, offers: Sequence[Offer]) -> list[Choice]:
        return [choices[offer] for choices, offer in zip(self._choices, offers, strict=True)]

    def _harms(self, offers: Sequence[Offer]) -> Array:
        return np.asarray(sum(choice.harms for choice in self._chosen(offers)))

    def _weigh(self, importance: Array) -> None:
        """Makes the ladder, with so much weight on the harm to each floor."""
        self._importance, whole = importance, 1 + _WORTH_OF_SIZE[self.request.dtype]
        layers = self.rungs()
        self.ladder = Ladder(layers, max(whole - sum(rungs[0].cost for rungs in layers), 0))

    def _overshoots(self, offers: Sequence[Offer]) -> Array:
        """In units of harm, so that the floors can be compared."""
        assert self.goal is not None
        if tuple(offers) not in self._tried:
            powers = [floor.keep.measure.power for floor in self.goal.floors]
            ratios = self.goal.overshoots(self.request.build(offers))
            self._tried[tuple(offers)] = ratios ** (1 / np.array(powers))
        return self._tried[tuple(offers)]

    def balance(self) -> None:
        """After one trial, scales the ladder so that a harm of 1 is about what the floors allow."""
        offers = self.offers_at(first_height(self.ladder))
        harms = np.maximum(self._harms(offers), 1e-300)
        ratios = np.clip(self._overshoots(offers), 1e-9, 1e4)
        self._weigh(ratios / harms * ratios.max() / ratios.sum())

    def _climb(self, above: int | None = None) -> None:
        assert self.goal is not None
        has_time = self.allowance.part(1)
        try:
            if len(self.goal.floors) > 1 and not self._tried and self.ladder.top and has_time():
                self.balance()
            self.height, is_late = lowest_height(
                self.ladder,
                lambda at: self._overshoots(self.offers_at(at)).max(),
                has_time,
                -1 if above is None else above,
            )
            self.offers = self.offers_at(self.height)
            if is_late:
                self._stop_early()
            elif above is None and self._tried:
                self._spend_leftovers(has_time)
        except RunFailed as failure:
            self.keep_kernels(Setback.FAULT, str(failure))

    def _spend_leftovers(self, has_time: Callable[[], bool]) -> None:
        """The last trials tell how much harm each floor allows."""
        now, used = self._chosen(self.offers), self._tried.get(tuple(self.offers), 0)
        for share in _SHARES_OF_LEFTOVERS:
            last = list(self._tried.items())[-2:]
            harms, ratios = np.array(
                [(self._harms(offers), each) for offers, each in last]
            ).swapaxes(0, 1)
            allowed = np.min(harms / np.maximum(ratios, 1e-9), 0, where=ratios > 0, initial=1e30)
            room = share * (1 - used) * allowed
            layers = [list(each.values()) for each in self._choices]
            offers = self.settled([choice.offer for choice in spent(layers, now, room)])
            gain = sum(a.cost - b.cost for a, b in zip(now, self._chosen(offers), strict=True))
            if gain < _WORTH_A_TRIAL * self.ladder.costs[self.height] or not has_time():
                return
            if self._overshoots(offers).max() <= 1:
                self.offers = offers
                return

    def _stop_early(self) -> None:
        """If no trial has passed, each layer takes the narrow form that does the least harm."""
        is_first = Setback.TIME not in self.setbacks
        self.setbacks[Setback.TIME] = ""
        if self.height == self.ladder.top and is_first:
            safest = (min(each[1:] or each, key=lambda rung: rung.harm) for each in self.rungs())
            offers = self.settled([rung.offer for rung in safest])
            self.offers = offers if self._overshoots(offers).max() <= 1 else self.offers
            self.height = self.ladder.top - 1

    def _is_slower(self) -> bool:
        """The estimate is for one kind of processor."""
        request = self.request
        sets = [request.sets[index].feeds for index in self.typical]
        if KEPT_LOGITS in sets[-1]:
            sets = [first_token(sets[-1]), sets[-1]]
        models = self.float.openable, pack(request.build(self.offers)).openable
        runtimes = session_for(self.float, request.runtime), request.runtime
        request.progress("time")
        with suppress(RunFailed):
            return request.worker.call(_speedup, runtimes, models, sets) < _NO_SLOWER
        return False


def _speedup(
    runtimes: Sequence[type[Session]], models: Sequence[Openable], sets: Sequence[Values]
) -> float:
    sessions = [runtime(model) for runtime, model in zip(runtimes, models, strict=True)]
    ratios = (speedup(*in_turns(sessions, [feeds, feeds], 0.3, least=3)).high for feeds in sets)
    return statistics.geometric_mean(ratios)
