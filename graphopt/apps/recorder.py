"""`record`: runs a command, and makes a recording of what its processes leave behind."""

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.apps import manifests, processes
from graphopt.apps.hook import notes
from graphopt.apps.hook.digests import identify_file
from graphopt.apps.hook.sampling import TOTALS
from graphopt.apps.hook.watching import COPY, MODEL
from graphopt.apps.recording import DATA, FORMAT_VERSION, INDEX, Recording, read_index
from graphopt.errors import GraphoptError, about

_UNFINISHED = ".unfinished-"


@dataclass(frozen=True)
class Recorded:
    code: int  # the command's; negative if a signal ended it
    recording: Recording
    warnings: list[str]


def record(folder: Path, command: Sequence[str]) -> Recorded:
    """An earlier recording in the folder is replaced, once the new one is whole."""
    with about(folder):
        earlier = _earlier_data(folder)
    with _scratch_in(folder) as scratch:
        began, start = time.time(), time.perf_counter()
        code = processes.run_in_front(command, {"notes": str(scratch)})
        seconds = time.perf_counter() - start
        with about(folder):
            data = scratch / f"{DATA}{os.urandom(6).hex()}"
            warnings = notes.read(str(scratch), "warning")
            models = _collect(scratch, data, began, seconds, warnings)
        if not models:
            raise GraphoptError(f"nothing was recorded: {_why_nothing(code, warnings)}")
        with about(folder):
            index = manifests.encode(FORMAT_VERSION, seconds=seconds, models=models)
            (scratch / INDEX).write_bytes(index)
            for path in [folder, scratch / INDEX, data, *data.rglob("*")]:
                path.chmod(0o700 if path.is_dir() else 0o600)
            data.rename(folder / data.name)
            (scratch / INDEX).replace(folder / INDEX)
            for old in earlier:
                shutil.rmtree(old, ignore_errors=True)
    return Recorded(code, read_index(folder)[0], warnings)


def _earlier_data(folder: Path) -> set[Path]:
    """The folders of the recording that is there. Raises GraphoptError if anything else is."""
    if not folder.exists():
        return set()
    own: set[Path] = set()
    if (folder / INDEX).exists():
        recording, calls = read_index(folder)
        own = {folder / INDEX, *calls}
        for model in recording.models:
            if model.path != model.source:
                own |= set(model.path.parent.rglob("*"))
    tops = {folder / path.relative_to(folder).parts[0] for path in own}
    for top in folder.iterdir():
        files = [path for path in top.rglob("*") if not path.is_dir()] if top in tops else [top]
        other = next((path for path in files if path not in own), None)
        if other and not top.name.startswith(_UNFINISHED):
            cause = f"it holds {other.relative_to(folder)}, which is no part of a recording"
            raise GraphoptError(f"{cause}; name a new or empty folder")
    return tops - {folder / INDEX}


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    is_new = not folder.exists()
    scratch = folder.resolve() / f"{_UNFINISHED}{os.urandom(6).hex()}"
    try:
        with about(folder):
            scratch.mkdir(0o700, parents=True)
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new:
            with contextlib.suppress(OSError):  # it stays if it holds a recording
                folder.rmdir()


def _why_nothing(code: int, warnings: list[str]) -> str:
    if warnings:
        return "; ".join(warnings)
    if code:
        return f"the command {processes.describe_end(code)} before it ran a model in onnxruntime"
    return (
        "the command ran no model in onnxruntime's Python package. Python 3.8 or later must start "
        "with the PYTHONPATH that it is given, and so without -I, -E or -S"
    )


def _collect(
    scratch: Path, data: Path, began: float, seconds: float, warnings: list[str]
) -> list[Any]:
    """The index's entry for each model that ran. Their files go into `data`."""
    from graphopt.apps.samples import write_sample

    totals = {kept: _totals(kept) for kept in scratch.iterdir() if kept.is_dir()}
    # Threads and processes together may spend more time in models than passes on the clock.
    whole = max(seconds, sum(spent for _, spent, _ in totals.values()))
    entries: list[Any] = []
    for kept, (calls, spent, first) in sorted(totals.items(), key=lambda item: -item[1][1]):
        if not calls:
            continue
        sources = list(filter(None, map(json.loads, notes.read(str(kept), "source"))))
        lasting = next((each for each in sources if _holds(each, kept)), None)
        source = lasting or next(iter(sources), None)
        if not lasting and not (kept / COPY).exists():
            warnings.append(f"{source!r} was not recorded: it was removed or changed in the run")
            continue
        name = _unique_name(source, {entry["name"].lower() for entry in entries})
        folder = data / name.removesuffix(".onnx")
        folder.mkdir(parents=True)
        copy = None if lasting else (kept / COPY).rename(folder / COPY) / MODEL
        state, runs = write_sample(kept, folder)
        if not runs:
            warnings.append(f"the recording has no inputs for {name}")
        entries.append(
            {
                "name": name,
                "source": source,
                "copy": copy and copy.relative_to(scratch).as_posix(),
                "digest": kept.name,
                "onnxruntime": notes.read(str(kept), "version"),
                "calls": calls,
                "first_call": first - began,
                "seconds": spent,
                "share": spent / whole,
                "state": state,
                "runs": [
                    {call.file.relative_to(scratch).as_posix(): call.checksum for call in run}
                    for run in runs
                ],
            }
        )
    return entries


def _totals(kept: Path) -> tuple[int, float, float]:
    contents = [file.read_bytes() for file in kept.glob("*.totals")]
    each = [TOTALS.unpack(content) for content in contents if content]
    calls, seconds, firsts = zip(*each or [(0, 0, 0)], strict=True)
    return int(sum(calls)), sum(seconds), min(firsts)


def _holds(path: str, kept: Path) -> bool:
    """Whether the file is still the model whose digest names that folder."""
    try:
        # Reading a large model again takes time, and its copy can't be lost if it has none.
        noted = min(note.stat().st_mtime for note in kept.glob("*.source"))
        if not (kept / COPY).exists() and os.stat(path).st_ctime < noted:
            return True
        return identify_file(path).digest == kept.name
    except OSError:
        return False


def _unique_name(source: str | None, taken: set[str]) -> str:
    stem = re.sub(r"[^\w.+-]", "_", Path(source or "").stem)[:60].strip(".-") or "model"
    name, number = f"{stem}.onnx", 1
    while name.lower() in taken:
        number += 1
        name = f"{stem}-{number}.onnx"
    return name
