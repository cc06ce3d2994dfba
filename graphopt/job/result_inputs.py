"""The user's input sets, as the model takes them once its interface is changed."""

from dataclasses import replace

from graphopt.data.dataset import Dataset, InputSet
from graphopt.errors import GraphoptError
from graphopt.io.packing import pack
from graphopt.ir.proto import ModelProto
from graphopt.job.verifying import policy_for, subject_of
from graphopt.measure.worker import Worker
from graphopt.options import Options
from graphopt.runtimes import RunFailed, Values
from graphopt.sources import Source
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.running.cut_off_part import CutOffPart


def with_starts(sets: Dataset, source: Source, options: Options, worker: Worker) -> Dataset:
    """With the values that `--start-at` names, as the original computes them."""
    if not sets or not options.start_at:
        return sets
    original = pack(subject_of(source, options.outputs).model)
    part = worker.hold(CutOffPart, original, policy_for(options))

    def completed(given: InputSet) -> Values:
        try:
            return given.feeds | part.call(CutOffPart.run, given.feeds)
        except RunFailed as error:
            raise GraphoptError(f"the original rejects {given.label}: {error}") from error

    return sets.with_feeds(completed)


def translated(sets: Dataset, options: Options, renamed: bool = True) -> Dataset:
    """In the result's layouts and types. Without `renamed`, for the graph that the passes see."""
    policy = policy_for(options)
    policy = policy if renamed else replace(policy, renames={})
    translation = Translation(ModelProto(), ModelProto(), policy)
    return sets.with_feeds(lambda given: translation(given.feeds))
