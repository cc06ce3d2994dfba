"""Printing. Text from a model stays text: never markup, an escape or a workflow command."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rich.console import Console
from rich.text import Text

FINDING = 1
BAD_INPUT = 2


def printable(text: str) -> str:
    """With control characters, line breaks among them, spelled as escapes."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    # GitHub's runner obeys `##[command]` anywhere in a line, and `::command::` at its start.
    text = text.replace("##[", "##\\[")
    return text.replace("::", ":\\:", 1) if text.lstrip().startswith("::") else text


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def discard_output(stream: IO[str]) -> None:
    """From now on, and what is still buffered, of which Python would complain as it exits."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that leaves, as `head` does, stops no work and changes no exit code."""
        discard_output(self.file)


def print_plain(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        discard_output(sys.stdout)


def console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_error(message: str) -> None:
    console(stderr=True).print(Text.assemble(("error: ", "bold red"), printable(message)))


def print_warning(message: str) -> None:
    console(stderr=True).print(Text.assemble(("warning: ", "bold yellow"), printable(message)))


def byte_size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{1 if seconds * scale >= 10 else 2}f} {unit}"


class ProgressBar:
    """On stderr, and only on a terminal."""

    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0

    @contextmanager
    def working_on(self, name: str) -> Iterator["ProgressBar"]:
        self._name, self._bar = name, None
        if sys.stderr.isatty():
            from rich import progress

            label = progress.TextColumn("{task.description}", markup=False)
            columns = label, progress.BarColumn(), progress.TimeElapsedColumn()
            self._bar = progress.Progress(*columns, console=console(stderr=True), transient=True)
            total = self.total if self.total > 1 else None
            self._task = self._bar.add_task(printable(name), total=total, completed=self.done)
            self._bar.start()
        try:
            yield self
        finally:
            self.done += 1
            if self._bar is not None:
                self._bar.stop()

    def __call__(self, stage: str) -> None:
        if self._bar is not None:
            self._bar.update(self._task, description=printable(f"{self._name}: {stage}"))
