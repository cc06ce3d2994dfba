"""Optimizes models that are written together or not at all. One file is a bundle of one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from graphopt.errors import guarded
from graphopt.job.custom_ops import using_custom_ops
from graphopt.job.destinations import Task
from graphopt.job.option_checks import as_meant
from graphopt.job.report import Report
from graphopt.job.trip import Trip
from graphopt.measure.worker import Worker
from graphopt.options import Options
from graphopt.pipeline.running import Progress, quiet
from graphopt.sources import Source, diagnose, name_of

Bundle = Sequence[Task]


def optimize_bundle(bundle: Bundle, options: Options, progress: Progress = quiet) -> list[Report]:
    with finished_trips(bundle, options, progress) as trips:
        if not any(trip.report.objection for trip in trips):
            for trip in trips:
                with _about(trip.source):
                    trip.placement.commit(trip.staged, trip.report)
        return [trip.report for trip in trips]


@contextmanager
def finished_trips(bundle: Bundle, options: Options, progress: Progress) -> Iterator[list[Trip]]:
    """Their drafts are on disk until the `with` ends."""
    options, trips = as_meant(options), []
    with ExitStack() as files:
        # The processes end first, as Windows renames no file that one has open.
        with using_custom_ops(options.custom_ops), Worker() as worker:
            for task in bundle:
                with _about(task.source):
                    trips.append(Trip(task, options, progress, worker, files))
                    trips[-1].run()
        yield trips


def _about(source: Source) -> AbstractContextManager[None]:
    return guarded(name_of(source), lambda: diagnose(source))
