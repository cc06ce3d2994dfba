"""Several models in one run: where each goes, and running them side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphopt.errors import GraphoptError
from graphopt.io import is_paddle
from graphopt.options import Options
from graphopt.pipeline.job import Job
from graphopt.pipeline.report import Report
from graphopt.pipeline.transform import Progress, quiet

Task = tuple[Path, Path | None]  # a source, and its target unless nothing is to be written


def plan_targets(
    sources: Sequence[Path], output: Path | None, folder: Path | None, in_place: bool
) -> list[Task]:
    if sum((output is not None, folder is not None, in_place)) > 1:
        raise GraphoptError("give only one of -o, --out-dir and --in-place")
    if output is not None and len(sources) > 1:
        raise GraphoptError("-o takes one model; use --out-dir for several")
    if output is not None and output.is_dir():
        raise GraphoptError(f"{output} is a folder; use --out-dir")
    tasks = [(path, output or _target(path, folder, in_place)) for path in dict.fromkeys(sources)]
    readers = {_place(source): source for source, _ in tasks}
    writers: dict[Path, Path] = {}
    for source, target in tasks:
        other = writers.setdefault(_place(target), source)
        if other != source:
            raise GraphoptError(f"{other} and {source} would both write {target}")
        if readers.get(_place(target), source) != source:
            raise GraphoptError(f"the result of {source} would overwrite the input {target}")
    return list(tasks)


def _place(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _target(source: Path, folder: Path | None, in_place: bool) -> Path:
    if not is_paddle(source):
        if folder is not None:
            return folder / source.name
        return source if in_place else source.with_name(f"{source.stem}.opt.onnx")
    if in_place:
        raise GraphoptError(f"{source}: a Paddle program becomes ONNX, so it can't be in place")
    named = source.absolute().parent if source.name == "__model__" else source
    stem = named.resolve().name if named.is_dir() else named.stem
    return folder / f"{stem}.onnx" if folder else named.resolve().with_name(f"{stem}.opt.onnx")


def run_task(task: Task, options: Options, progress: Progress = quiet) -> Report | GraphoptError:
    """An error is returned, so that one bad file doesn't stop the rest."""
    try:
        return Job(*task, options, progress).run()
    except GraphoptError as error:
        return error


def run_in_processes(
    tasks: Sequence[Task], options: Options, jobs: int
) -> Iterator[Report | GraphoptError]:
    """The outcomes, in the order of the tasks."""
    import signal
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    quiet_interrupt = signal.SIGINT, signal.SIG_DFL
    with ProcessPoolExecutor(jobs, get_context("spawn"), signal.signal, quiet_interrupt) as pool:
        yield from pool.map(run_task, tasks, [options] * len(tasks))
