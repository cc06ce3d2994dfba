"""Runs a command with some of its models replaced."""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.apps import processes
from graphopt.apps.hook import notes
from graphopt.apps.results import read_manifest


@dataclass(frozen=True)
class Outcome:
    code: int | None  # negative if a signal ended the command; None if it ran out of time
    stdout: str
    stderr: str
    seconds: float
    opened: frozenset[str]  # the digests whose replacements were opened
    ran: frozenset[str]  # those that were also called
    refused: list[str]  # why a replacement did not load, so that its original ran
    warnings: list[str]  # about each model that ran as it is


def run_with_results(folder: Path, command: Sequence[str]) -> tuple[int, bool]:
    """For `run`. Gives the exit code, and whether the hook met a model."""
    entries = read_manifest(folder)
    replacements = {each.digest: folder / each.result if each.result else None for each in entries}
    sources = [str(each.source) for each in entries if each.source]
    with tempfile.TemporaryDirectory(prefix="graphopt-", ignore_cleanup_errors=True) as scratch:
        code = processes.run_in_front(command, _plan(scratch, replacements, sources, False))
        return code, not any(replacements.values()) or any(Path(scratch).glob("*"))


def run_captured(
    command: Sequence[str],
    replacements: Mapping[str, Path] | None,
    time_limit: float | None = None,
) -> Outcome:
    """With no stdin, and none of its processes outlasts it. With None it gets no hook at all."""
    with (
        tempfile.TemporaryDirectory(prefix="graphopt-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        plan = None if replacements is None else _plan(scratch, replacements, [], True)
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        start = time.perf_counter()
        process = processes.start(command, plan, start_new_session=True, **streams)
        try:
            code = process.wait(time_limit)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            processes.stop_group(process)
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(
            code=code,
            stdout=stdout.read().decode(errors="backslashreplace"),
            stderr=stderr.read().decode(errors="backslashreplace"),
            seconds=time.perf_counter() - start,
            opened=frozenset(notes.read(scratch, "opened")),
            ran=frozenset(notes.read(scratch, "ran")),
            refused=notes.read(scratch, "refused"),
            warnings=notes.read(scratch, "warning"),
        )


def _plan(
    scratch: str, replacements: Mapping[str, Path | None], sources: list[str], judging: bool
) -> dict[str, Any]:
    paths = {digest: path and str(path.absolute()) for digest, path in replacements.items()}
    return {"notes": scratch, "replacements": paths, "sources": sources, "judging": judging}
