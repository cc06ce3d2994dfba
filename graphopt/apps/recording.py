"""Reads a recording. docs/applications.md describes the format."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.apps.manifests import inside, model_digest, optional_path, reading, typed
from graphopt.errors import GraphoptError

FORMAT_VERSION = 1
INDEX = "recording.json"
DATA = "calls-"  # how the name of the folder beside the index starts


@dataclass(frozen=True)
class RecordedModel:
    name: str  # a plain file name for its result, which no other model of the recording has
    source: Path | None  # from where the application loaded it; None if it gave bytes
    path: Path  # the file to optimize
    digest: str
    versions: list[str]  # of the onnxruntime that ran it
    calls: int
    first_call: float  # in seconds from the application's start
    seconds: float
    share: float  # of the application's time
    state: dict[str, str]  # for each output that comes back, its input
    runs: list[list[Path]]  # .npz files of feeds; within a run, each call continues the last


@dataclass(frozen=True)
class Recording:
    folder: Path
    seconds: float
    models: list[RecordedModel]  # the one that took the most time is first


def is_recording(path: Path) -> bool:
    """Also true of a damaged one, so that reading it can name the cause."""
    return (path / INDEX).is_file() or any(path.glob(DATA + "[0-9a-f]" * 12))


def read_recording(path: Path) -> Recording:
    """Raises GraphoptError if it is damaged or newer, or if a model is not as it was recorded."""
    recording, checksums = read_index(path)
    for file, checksum in checksums.items():
        if not file.is_file():
            raise GraphoptError(f"{path}: the recording is damaged: {file} is missing")
        if zlib.crc32(file.read_bytes()) != checksum:
            raise GraphoptError(f"{path}: the recording is damaged: {file} has changed")
    for model in recording.models:
        if not model.path.is_file():
            raise GraphoptError(f"{path}: the recorded model {model.path} is missing")
        if model_digest(model.path) != model.digest:
            cause = f"{model.path} has changed since it was recorded; record again"
            raise GraphoptError(f"{path}: {cause}")
    return recording


def read_index(folder: Path) -> tuple[Recording, dict[Path, int]]:
    """With the checksum of each call's file. It looks at no other file."""
    checksums: dict[Path, int] = {}
    with reading(folder / INDEX, FORMAT_VERSION) as index:
        models = [_model(folder, entry, checksums) for entry in typed(index["models"], list)]
        if not models or len({model.name.lower() for model in models}) < len(models):
            raise ValueError("it has no models, or two of one name")
        return Recording(folder, typed(index["seconds"], float), models), checksums


def _model(folder: Path, entry: Any, checksums: dict[Path, int]) -> RecordedModel:
    name, source = entry["name"], optional_path(entry["source"])
    if inside(folder, name).name != name:
        raise ValueError(f"{name!r} is no plain file name")
    runs = []
    for run in typed(entry["runs"], list):
        files = {inside(folder, file): typed(crc, int) for file, crc in typed(run, dict).items()}
        if not files:
            raise ValueError("a run has no calls")
        runs.append(list(files))
        checksums.update(files)
    return RecordedModel(
        name=name,
        source=source,
        path=source if source and entry["copy"] is None else inside(folder, entry["copy"]),
        digest=typed(entry["digest"], str),
        versions=[typed(each, str) for each in typed(entry["onnxruntime"], list)],
        calls=typed(entry["calls"], int),
        first_call=typed(entry["first_call"], float),
        seconds=typed(entry["seconds"], float),
        share=typed(entry["share"], float),
        state={output: typed(fed, str) for output, fed in typed(entry["state"], dict).items()},
        runs=runs,
    )
