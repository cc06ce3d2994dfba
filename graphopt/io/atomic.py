"""Replaces files so that each is whole at every moment."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.options import StrPath

# On Windows a file keeps the access list of the folder that it was made in, wherever it moves.
_SCRATCH_MODE = 0o777 if os.name == "nt" else 0o700


def replace_file(target: StrPath, content: bytes) -> None:
    path = Path(target)
    with folder_beside(path) as folder, about(path):
        (folder / path.name).write_bytes(content)
        move(folder / path.name, path)


def require_replaceable(target: Path) -> None:
    """A rename would put a file in the place of a pipe or a device, such as /dev/stdout."""
    if target.is_dir():
        raise GraphoptError("this is a folder, not a file")
    if target.exists() and (not target.is_file() or target.absolute().parent == Path("/dev")):
        raise GraphoptError("this is not a regular file, so it can't be written")


@contextmanager
def folder_beside(target: Path) -> Iterator[Path]:
    """For new contents, on the same file system as `target`."""
    folder = target.parent / f".graphopt-{os.urandom(6).hex()}"
    try:
        with about(target):
            require_replaceable(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir(_SCRATCH_MODE)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def move(source: Path, target: Path) -> None:
    if target.is_file():
        # The old contents are about to go, so the new must outlast a power cut.
        flush(source)
        shutil.copymode(target, source)
    source.replace(target)


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
