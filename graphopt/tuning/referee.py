"""`--tune`: times the two spellings of a region wherever the estimate can't tell them apart."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from graphopt.analysis.referee import EstimatingReferee
from graphopt.analysis.sizes import typical_shape
from graphopt.analysis.time import Estimate
from graphopt.ir import dtypes, facts
from graphopt.ir.contest import Contest
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node
from graphopt.ir.target import Target
from graphopt.measure.stopwatch import Median, in_turns, speedup
from graphopt.measure.worker import Worker
from graphopt.runtimes import Openable, RunFailed, Session, Values, installed_runtime
from graphopt.targets import speeds_of
from graphopt.tuning.regions import both_regions
from graphopt.tuning.sample import Sample, take_sample

_DECISIVE = 3  # an estimated speed-up or slowdown that is too large to be a mistake
_NEGLIGIBLE = 0.001  # of the model's estimated time
_LEAST_GAIN = 1.005
_TIME_LIMIT = 360  # seconds; later contests are left to the estimate
_QUICK_LOOK, _CLOSE_LOOK = 0.15, 1.0  # seconds for one contest
_CLOSE_LOOKS, _ENOUGH_TURNS = 5, 80


class TimingReferee(EstimatingReferee):
    """It remembers its verdicts, so a second run repeats the first."""

    def __init__(
        self, target: Target, feeds: Values | None, worker: Worker, progress: Callable[[str], None]
    ) -> None:
        self._runtime = installed_runtime(target, "--tune")
        block = self._runtime.channel_block() or 0
        super().__init__(replace(target, channel_block=block))
        self.channel_block = block
        self._feeds, self._progress = feeds, progress
        self._sample: Sample | None = None
        self._verdicts: dict[Hashable, bool] = {}
        self._worker = worker
        self._deadline = time.monotonic() + _TIME_LIMIT

    def look_at(self, model: Model) -> None:
        self._model = model
        self.single_row.look_at(model)
        self._sample = self._sample or self._first_sample()
        self._learn_sizes()
        self._whole = self.estimate.of_all(model.graph.nodes)

    def prefers_new(self, contest: Contest) -> bool:
        self._learn_sizes()
        # Their time depends on the numbers in a table, which a region doesn't get.
        if any(facts.has(node, Trait.TABULAR) for node in contest.old):
            return super().prefers_new(contest)
        sides = self._signature(contest.old), self._signature(contest.new)
        key = contest.rule, sides, _users(contest)
        if key not in self._verdicts:
            expected = self.speedup(contest)
            matters = self.estimate.of_all(contest.old) > self._whole * _NEGLIGIBLE
            is_open = matters and 1 / _DECISIVE < expected < _DECISIVE
            measured = self._measure(contest) if is_open else None
            if measured is None:
                self._verdicts[key] = expected >= _DECISIVE or super().prefers_new(contest)
            else:
                self._verdicts[key] = measured.low > _LEAST_GAIN
                self.timings.append(
                    {"rule": contest.rule, "value": contest.anchor}
                    | {"estimated": expected, "measured": measured.value}
                    | {"taken": self._verdicts[key]}
                )
        return self._verdicts[key]

    def _first_sample(self) -> Sample:
        if self._feeds is None:
            self.notes.append("tuned on made-up sizes; --inputs gives it real ones")
            return Sample()
        try:
            return take_sample(self._model, self._feeds, self._worker)
        except RunFailed as failure:
            self.notes.append(f"tuned on made-up sizes, as the given inputs did not run: {failure}")
            return Sample()

    def _learn_sizes(self) -> None:
        """Edits bring new symbols, which only the names of their values tie to the sample."""
        assert self._sample is not None
        self.estimate = Estimate(speeds_of(self.target), self._sample.sizes(self._model))

    def _signature(self, nodes: Sequence[Node]) -> Hashable:
        """Layers that look alike are timed once."""
        assumed = self.estimate.assumed
        return tuple(
            (
                node.op,
                *((v.dtype, typical_shape(v, assumed)) for v in (*node.inputs, *node.outputs)),
            )
            for node in nodes
        )

    def _measure(self, contest: Contest) -> Median | None:
        """None if the region can't run on its own, or the time is up."""
        assert self._sample is not None
        if time.monotonic() > self._deadline or any(node.subgraphs for node in contest.old):
            return None
        self._progress(f"tune: region {len(self.timings) + 1}, {contest.rule}")
        regions = both_regions(self._model, contest)
        read = {value for region in regions for value in region.inputs.values()}
        if any(value.dtype not in dtypes.NATIVE for value in read):
            return None
        arrays = {value: self._sample.stand_in(value, self.estimate.assumed) for value in read}
        feeds = [{name: arrays[value] for name, value in each.inputs.items()} for each in regions]
        models, seconds = [each.model for each in regions], self._deadline - time.monotonic()
        try:
            return self._worker.call(_race, self._runtime, models, feeds, seconds=seconds)
        except RunFailed:
            return None


def _users(contest: Contest) -> Hashable:
    """Once its users have been rewritten, a spelling that lost gets another chance."""
    return frozenset(user.op for value in contest.replaced for user in value.uses)


def _race(runtime: type[Session], models: Sequence[Openable], feeds: Sequence[Values]) -> Median:
    sessions = [runtime(model) for model in models]
    before, after = in_turns(sessions, feeds, _QUICK_LOOK)
    found = speedup(before, after)
    for _ in range(_CLOSE_LOOKS):
        if not found.low <= _LEAST_GAIN < found.high:
            break
        more = in_turns(sessions, feeds, _CLOSE_LOOK)
        before, after = before + more[0], after + more[1]
        found = speedup(before, after)
        # A large region or a busy machine gives few turns in one look.
        if len(before) >= _ENOUGH_TURNS or found.value <= _LEAST_GAIN:
            break
    return found
