"""Optimizes models that are written together or not at all. One file is a bundle of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphopt.job.custom_ops import using_custom_ops
from graphopt.job.destinations import Task
from graphopt.job.option_checks import as_meant
from graphopt.job.report import Report
from graphopt.job.trip import Trip
from graphopt.measure.worker import Worker
from graphopt.options import Options, split_judge_floor
from graphopt.pipeline.running import Progress, quiet
from graphopt.sources import about_model


class Member(NamedTuple):
    task: Task
    options: Options  # with the inputs that are this model's
    share: float | None = None  # of an application's time


@dataclass(frozen=True)
class Bundle:
    members: Sequence[Member]
    # For a judge that takes a path: puts candidates, by their originals, among the other files.
    assemble: Callable[[Mapping[Path, Path], Path], None] | None = None

    @staticmethod
    def of(task: Task, options: Options) -> "Bundle":
        return Bundle([Member(task, options)])


def optimize_bundle(bundle: Bundle, options: Options, progress: Progress = quiet) -> list[Report]:
    with finished_trips(bundle, options, progress) as trips:
        if not any(trip.report.objection for trip in trips):
            for trip in trips:
                with about_model(trip.source):
                    trip.placement.commit(trip.staged, trip.report)
        return [trip.report for trip in trips]


@contextmanager
def finished_trips(bundle: Bundle, options: Options, progress: Progress) -> Iterator[list[Trip]]:
    """Their drafts are on disk until the `with` ends."""
    with ExitStack() as files:
        # The processes end first, as Windows renames no file that one has open.
        with using_custom_ops(options.custom_ops), Worker() as worker, np.errstate(all="ignore"):
            trips = []
            for task, own, _ in bundle.members:
                told = _with_name(progress, task) if len(bundle.members) > 1 else progress
                with about_model(task.source):
                    trips.append(
                        Trip(task, split_judge_floor(as_meant(own))[0], told, worker, files)
                    )
            if options.judge is None:
                _one_after_another(trips, bundle.members)
            else:
                from graphopt.job.judging import finish_by_judge

                shares = [member.share or 1 for member in bundle.members]
                finish_by_judge(trips, shares, bundle.assemble, options, progress)
        yield trips


def _one_after_another(trips: Sequence[Trip], members: Sequence[Member]) -> None:
    for trip, (_, options, share) in zip(trips, members, strict=True):
        with about_model(trip.source), ExitStack() as processes:
            trip.start(processes)
            if trip.search and share is not None and options.dtype == "int8" and not options.keep:
                # Any error changes some of an application's decisions, so it must buy time.
                trip.search.must_gain_time = True
            trip.finish()


def _with_name(progress: Progress, task: Task) -> Progress:
    return lambda stage: progress(f"{Path(str(task.source)).name}: {stage}")
