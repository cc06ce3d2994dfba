"""Decides between two spellings by the estimate of time."""

from graphopt.analysis.contest_time import both_times
from graphopt.analysis.single_row import SingleRow
from graphopt.analysis.sizes import usual_sizes
from graphopt.analysis.time import Estimate
from graphopt.ir.contest import Contest, Referee
from graphopt.ir.graph import Model
from graphopt.ir.target import Target
from graphopt.targets import speeds_of

_CLEAR_GAIN = 1.05  # the estimate is rough, so within this the model stays as it was written


class EstimatingReferee(Referee):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.estimate = Estimate(speeds_of(target), {})
        self.single_row = SingleRow(speeds_of(target))

    def look_at(self, model: Model) -> None:
        self.estimate = Estimate(speeds_of(self.target), usual_sizes(model.graph.inputs))
        self.single_row.look_at(model)

    def prefers_new(self, contest: Contest) -> bool:
        if len(contest.new) > len(contest.old) and not self.target.is_chosen:
            return False
        if self.speedup(contest) <= _CLEAR_GAIN:
            return False
        return not self._loses_elsewhere(contest) and not self.single_row.is_slowed_by(contest)

    def speedup(self, contest: Contest) -> float:
        return _speedup(self.estimate, contest)

    def _loses_elsewhere(self, contest: Contest) -> bool:
        """The file may be deployed on a processor with other blocks of channels."""
        speeds, assumed = speeds_of(self.target), self.estimate.assumed
        others = (Estimate(speeds.with_block(n), assumed) for n in speeds.other_channel_blocks)
        return any(_speedup(estimate, contest) < 1 / _CLEAR_GAIN for estimate in others)


def _speedup(estimate: Estimate, contest: Contest) -> float:
    old, new = both_times(estimate, contest)
    return old / max(new, 1)
