"""Sets up `bench` from a user's files and options."""

from collections.abc import Sequence
from pathlib import Path

from graphopt.data.given import given_sets
from graphopt.errors import about, unknown_name
from graphopt.job.custom_ops import using_custom_ops
from graphopt.job.option_checks import as_meant
from graphopt.job.verifying import subject_of
from graphopt.options import Options
from graphopt.pipeline.running import Progress
from graphopt.runtimes import installed_runtime
from graphopt.sources import about_model
from graphopt.targets import target_for
from graphopt.tuning.bench import Facts, bench
from graphopt.verification import Subject


def bench_files(
    paths: Sequence[Path], options: Options, threads: int, seconds: float, progress: Progress
) -> Facts:
    runtime = installed_runtime(target_for(options), "bench")
    options, subjects = as_meant(options), [(str(path), _subject(path)) for path in paths]
    model = subjects[0][1].model
    with about(paths[0]):
        _require_fitting_pins(subjects[0][1], options)
        feeds = given_sets(model, options, paths[0]).first_feeds()
    with using_custom_ops(options.custom_ops):
        return bench(runtime, subjects, feeds, options.input_shapes, threads, seconds, progress)


def _subject(path: Path) -> Subject:
    with about_model(path):
        return subject_of(path)


def _require_fitting_pins(subject: Subject, options: Options) -> None:
    names = [value.name for value in subject.model.graph.inputs]
    for name in options.input_shapes:
        if name not in names:
            raise unknown_name("input", name, names)
