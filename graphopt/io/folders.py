"""Lists a folder's files, and writes a folder whole or not at all."""

import os
import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.io.atomic import flush
from graphopt.io.exclusion import locked, uninterrupted

_NOT_CONTENT = (".git", ".cache", "__pycache__")  # the bookkeeping of tools


def files_in(folder: Path, left_out: Set[Path] = frozenset()) -> list[Path]:
    """By their names within it, with links followed. `left_out` are the real paths of folders."""

    def refuse(error: OSError) -> None:
        raise GraphoptError(f"{error.filename}: {error.strerror}")

    found, seen = [], {*left_out, folder.resolve()}
    for home, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        kept = [n for n in folders if n not in _NOT_CONTENT and not n.startswith(".graphopt-")]
        folders[:] = [name for name in sorted(kept) if Path(home, name).resolve() not in seen]
        seen.update(Path(home, name).resolve() for name in folders)
        for path in (Path(home, name) for name in sorted(names)):
            if not path.exists():
                raise GraphoptError(f"{path}: the link leads nowhere")
            if path.is_file():
                found.append(path.relative_to(folder))
    return found


def copy_into(folder: Path, name: Path, source: Path) -> None:
    with about(source):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """An empty folder on the same file system as `target`, for `move_in`."""
    home = next(each for each in (target, *target.absolute().parents) if each.exists())
    scratch = home / f".graphopt-{os.urandom(6).hex()}"
    try:
        with about(target):
            scratch.mkdir(0o700)
            (scratch / "new").mkdir()
        yield scratch / "new"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def move_in(draft: Path, target: Path) -> None:
    """The target's other files stay. If one move fails, those before it are taken back."""
    with about(target):
        names = files_in(draft)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(target)
            return
        for name in names:
            flush(draft / name)
            if (target / name).is_dir():
                raise GraphoptError(f"{name} is a folder there, and a file in the result")
        moves: list[tuple[Path, Path]] = []
        with locked(target), uninterrupted():
            try:
                for number, name in enumerate(names):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    old = [(target / name, draft.with_name(f"old{number}"))]
                    for move in (
                        *old * os.path.lexists(target / name),
                        (draft / name, target / name),
                    ):
                        os.replace(*move)
                        moves.append(move)
            except OSError:
                for was, now in reversed(moves):
                    with suppress(OSError):
                        os.replace(now, was)
                raise
