"""Keeps other runs and signals out of a change that takes several renames."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphopt.errors import GraphoptError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One run at a time. The system lets go of the lock if its holder is killed."""
    handle = _lock(folder)
    try:
        yield
    finally:
        os.close(handle)


def _lock(folder: Path) -> int:
    if sys.platform == "win32":
        while True:
            with suppress(FileExistsError):
                return os.open(folder / ".graphopt-lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            time.sleep(0.05)
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(handle, fcntl.LOCK_EX)
    return handle


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and its like take effect at the end."""
    received: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other is interrupted
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda got, _: received.append(got))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in received:
            signal.raise_signal(each)


class Watch:
    """Weights are read long after their model, so a file that changes meanwhile gives a mix."""

    def __init__(self, *paths: Path) -> None:
        self._stamps: dict[Path, tuple[int, ...] | None] = {}
        self.add(paths)

    def add(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: stamp(path) for path in paths} | self._stamps

    def require_unchanged(self) -> None:
        for path, earlier in self._stamps.items():
            if stamp(path) != earlier:
                raise GraphoptError(f"not written, because {path} changed during the run")


def stamp(path: Path) -> tuple[int, ...] | None:
    """Changes when the file is written or replaced."""
    if not os.path.isfile(path):
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
