"""Where each model's result goes. No run may write one file twice, or over another's input."""

from collections.abc import Sequence
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.io.atomic import entry, require_replaceable
from graphopt.paddle import is_paddle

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
    readers = {entry(source): source for source, _ in tasks}
    writers: dict[Path, Path] = {}
    for source, target in tasks:
        other = writers.setdefault(entry(target), source)
        if other != source:
            raise GraphoptError(f"{other} and {source} would both write {target}")
        if readers.get(entry(target), source) != source:
            raise GraphoptError(f"the result of {source} would overwrite the input {target}")
    return list(tasks)


def require_free(report: Path, tasks: Sequence[Task]) -> None:
    with about(report):
        require_replaceable(report)
        if any(path and entry(path) == entry(report) for task in tasks for path in task):
            raise GraphoptError("the report would overwrite a model")


def _target(source: Path, folder: Path | None, in_place: bool) -> Path:
    with about(source):
        paddle = is_paddle(source)
    if not paddle:
        if folder is not None:
            return folder / source.name
        return source if in_place else source.with_name(f"{source.stem}.opt.onnx")
    if in_place:
        raise GraphoptError(f"{source}: a Paddle program becomes ONNX, so it can't be in place")
    named = source.absolute().parent if source.name == "__model__" else source
    if named.is_dir():
        named = named.resolve()
    stem = named.name if named.is_dir() else named.stem
    return folder / f"{stem}.onnx" if folder else named.parent / f"{stem}.opt.onnx"
