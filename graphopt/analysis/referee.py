"""Decides between two spellings by the estimate of time."""

from graphopt.analysis.contest_time import both_times
from graphopt.analysis.sizes import usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.ir import dims, facts
from graphopt.ir.contest import Contest, Referee
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model
from graphopt.ir.target import Target
from graphopt.targets import speeds_of

_CLEAR_GAIN = 1.05  # the estimate is rough, so within this the model stays as it was written
_UNNOTICED = 1.04  # a run for one row varies by more than this


class EstimatingReferee(Referee):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.estimate = Estimate(speeds_of(target), {})

    def look_at(self, model: Model) -> None:
        self.estimate = Estimate(speeds_of(self.target), usual_sizes(model.graph.inputs))

    def prefers_new(self, contest: Contest) -> bool:
        if len(contest.new) > len(contest.old) and not self.target.is_chosen:
            return False
        if self.speedup(contest) <= _CLEAR_GAIN:
            return False
        return not self._loses_elsewhere(contest) and not self._slows_one_row(contest)

    def speedup(self, contest: Contest) -> float:
        return _speedup(self.estimate, contest)

    def _slows_one_row(self, contest: Contest) -> bool:
        """A model of tables is asked for single rows too, which wait mostly for nodes to start."""
        if not any(facts.has(node, Trait.TABULAR) for node in contest.old):
            return False
        values = (v for node in (*contest.old, *contest.new) for v in (*node.inputs, *node.outputs))
        rows = {atom: 1 for v in values if v.shape and (atom := dims.as_atom(v.shape[0]))}
        speeds = self.estimate.speeds
        old, new = both_times(Estimate(speeds, {**self.estimate.assumed, **rows}), contest)
        return new + speeds.run > (old + speeds.run) * _UNNOTICED

    def _loses_elsewhere(self, contest: Contest) -> bool:
        """The file may be deployed on a processor with other blocks of channels."""
        speeds, assumed = speeds_of(self.target), self.estimate.assumed
        others = (Estimate(speeds.with_block(n), assumed) for n in speeds.other_channel_blocks)
        return any(_speedup(estimate, contest) < 1 / _CLEAR_GAIN for estimate in others)


def _speedup(estimate: Estimate, contest: Contest) -> float:
    old, new = both_times(estimate, contest)
    return old / max(new, 1)
