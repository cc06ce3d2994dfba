"""All the files that one run reads and writes. No write may cost a file that is still needed."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from graphopt.errors import GraphoptError, about
from graphopt.io.atomic import require_replaceable
from graphopt.io.places import is_model, models_that_read, place, places_behind, weights_of
from graphopt.job.report import is_report
from graphopt.paddle import is_paddle

_MODEL = "a model"
_PADDLE_TENSOR = bytes(4)  # how a file of Paddle's parameters starts


class _Write(NamedTuple):
    path: Path
    what: str
    is_model: bool


class FileUses:
    def __init__(self, sources: Sequence[Path]) -> None:
        self._sources = sources
        self._reads: dict[Path, dict[Path, str]] = {}  # by place: who leads there, and as what
        self._writes: dict[Path, _Write] = {}
        self._copies: set[Path] = set()
        self._folders: list[tuple[Path, str, str]] = []
        for source in sources:
            self.read(source, _MODEL)

    def read(self, path: Path, role: str) -> None:
        for each in places_behind(path):
            self._reads.setdefault(each, {})[path] = role

    def write_model(self, target: Path, source: Path, may_replace_source: bool = False) -> None:
        own = {source} if may_replace_source else set()
        if may_replace_source and place(target) == place(source):
            own.update(self._reads[place(source)])  # links to it, which lead to the result then
        self._write(_Write(target, f"the result of {source}", is_model=True), own)

    def write_copy(self, target: Path) -> None:
        """For a file of a folder, which takes the place of that of an earlier result."""
        self._write(_Write(target, "the result", is_model=True), set())
        self._copies.add(place(target))

    def write_report(self, path: Path) -> None:
        with about(path):
            require_replaceable(path)
            _require_room(path.parent)
        self._write(_Write(path, "the report", is_model=False), set())

    def write_folder(self, folder: Path, names: str, what: str) -> None:
        """`names` is a pattern of the files that may be written there."""
        with about(folder):
            _require_room(folder)
        self._folders.append((place(folder.resolve()), names, what))

    def _write(self, write: _Write, replaceable: set[Path]) -> None:
        where = place(write.path)
        for path, role in self._reads.get(where, {}).items():
            if path not in replaceable or role != _MODEL:
                victim = f"{path}, which the run reads as {role}"
                raise GraphoptError(f"{write.what} would overwrite {victim}")
        other = self._writes.setdefault(where, write)
        if other is not write:
            raise GraphoptError(f"{other.what} and {write.what} would both write {write.path}")

    def require_no_clash(self) -> None:
        """Once all reads and then all writes are known."""
        folders = {parent for where in self._writes for parent in where.parents}
        for folder, names, what in self._folders:
            folders |= {folder, *folder.parents}
            for where in (*self._reads, *self._writes):
                if where.parent == folder and re.fullmatch(names, where.name):
                    raise GraphoptError(f"{what} could overwrite {where}; give another folder")
        for where, write in self._writes.items():
            if where in folders:
                raise GraphoptError(f"{write.path} can't be both {write.what} and a folder")
            if (
                where not in self._copies
                and os.path.isfile(write.path)
                and (owner := self._owner(write))
            ):
                raise GraphoptError(f"{write.what} would overwrite {write.path}, which {owner}")

    def data_files(self) -> frozenset[Path]:
        """The claimed places that have a name which new weights or a backup might get."""
        return frozenset(
            each for each in (*self._reads, *self._writes) if each.suffix in (".data", ".orig")
        )

    def _owner(self, write: _Write) -> str | None:
        """Why a file that exists must stay. The quick tests, for what a run wrote, come first."""
        path, where = write.path, place(write.path)
        if is_report(path):
            return None
        if is_model(path):
            return None if write.is_model else "is a model"
        if where in self._reads:
            return None  # a damaged source, of which its own task will tell
        for source in self._sources:
            if where in weights_of(source) or _is_parameter(path, source):
                return f"holds the weights of {source}"
        for model in models_that_read(path):
            return f"holds the weights of {model}"
        if is_paddle(path):
            return "belongs to a Paddle model"
        return "is code that the run uses" if where in _loaded_code(path.name) else None


def _require_room(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise GraphoptError(f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise GraphoptError(f"the folder {nearest} can't be written")


def _is_parameter(path: Path, source: Path) -> bool:
    """Paddle may save each parameter beside the program, under any name."""
    home = source if source.is_dir() else source.parent
    if not is_paddle(source) or place(home.resolve()) not in place(path).parents:
        return False
    with path.open("rb") as file:
        return file.read(len(_PADDLE_TENSOR)) == _PADDLE_TENSOR


def _loaded_code(name: str) -> set[Path]:
    """The modules with this file name, among them those of installed passes."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    named = (Path(file) for file in files if file and file.casefold().endswith(name.casefold()))
    return {each for path in named for each in places_behind(path)}
