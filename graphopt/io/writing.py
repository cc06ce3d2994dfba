"""Writes a model beside its target, then moves it into place. At no moment is the target broken."""

import os
import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.io import wire
from graphopt.io.atomic import flush, folder_beside, move
from graphopt.io.encoding import MAX_FILE, encode_apart, encode_whole, write_pieces
from graphopt.io.exclusion import Watch, locked, uninterrupted
from graphopt.io.places import models_that_read, place, places_behind
from graphopt.io.text_formats import print_text, text_format
from graphopt.ir.graph import Model
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import StrPath


class StagedModel:
    """A model written at `path`, in a folder of its own, that `commit` moves to `target`."""

    def __init__(
        self, model: Model, target: Path, folder: Path, spared: Set[Path], apart: bool | None = None
    ) -> None:
        self.model, self.target, self._spared = model, target, spared
        self.path = folder / target.name
        self.weights: Path | None = None
        if place(target) in map(place, model.weight_files):
            raise GraphoptError("this file holds the weights of the model")
        form = text_format(target)
        if form is not None and apart:
            raise GraphoptError("a model in a text format can't have external data")
        if form is not None:
            self.path.write_bytes(print_text(model_to_proto(model), form))
            return
        whole = None if (model.weight_files if apart is None else apart) else encode_whole(model)
        if whole is not None and wire.length(whole) <= MAX_FILE:
            write_pieces(self.path, whole)
            return
        if apart is False:
            raise GraphoptError("the model is over 2 GB, so its weights must be external data")
        name = _weights_name(target, spared)
        structure, weights = encode_apart(model, name)
        self.path.write_bytes(structure)
        if weights:
            self.weights = folder / name
            write_pieces(self.weights, weights)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self.weights) if path is not None)

    def commit(self, sources: Watch | None = None, keeps_old: bool = False) -> Path | None:
        """`sources` are the files that the model was read from.

        With `keeps_old`, the model at the target stays under another name, which is returned.
        """
        with about(self.target), locked(self.target.parent):
            if sources is not None:
                sources.require_unchanged()
            backup = self._back_up() if keeps_old else None
            self._move_in()
        return backup

    def _back_up(self) -> Path:
        """A copy, so that the target is whole at every moment. Its weights stay where they are."""
        name = self.target.name
        paths = map(self.target.with_name, _numbered(name, "orig"))
        backup = next(p for p in paths if not os.path.lexists(p) and place(p) not in self._spared)
        copy = self.path.with_name(backup.name)
        shutil.copyfile(self.target, copy)
        flush(copy)
        shutil.copystat(self.target, copy)
        copy.replace(backup)
        if self.weights is not None:
            free = _weights_name(
                self.target, self._spared | set(map(place, self.model.weight_files))
            )
            self.name_weights(free)
        return backup

    def name_weights(self, name: str) -> None:
        if self.weights is not None:
            self.weights = self.weights.rename(self.weights.with_name(name))
            self.path.write_bytes(encode_apart(self.model, name)[0])

    def _move_in(self) -> None:
        if self.weights is None:
            move(self.path, self.target)
            return
        home = self.target.with_name(self.weights.name)
        if self.target.exists():
            flush(self.weights)
            if home.exists():
                self._swap_both(self.weights, home)
                return
            shutil.copymode(self.target, self.weights)
        with uninterrupted():
            self._move_pair(self.weights, home, self.path)

    def _move_pair(self, weights: Path, home: Path, model: Path) -> None:
        """The weights go first, and don't stay without their model."""
        try:
            move(weights, home)
            move(model, self.target)
        finally:
            if model.exists() and not weights.exists():
                home.unlink()

    def _swap_both(self, weights: Path, home: Path) -> None:
        """Two files can't change at once, so a model that reads a copy bridges the gap."""
        folder = self.path.parent
        # Not a hard link: onnx refuses a weights file that has two names.
        spare, bridge = folder / f"{folder.name[1:]}.data", folder / f"{folder.name}.bridge"
        shutil.copyfile(weights, spare)
        bridge.write_bytes(encode_apart(self.model, spare.name)[0])
        flush(spare)
        shutil.copymode(home, spare)
        with uninterrupted():
            self._move_pair(spare, home.with_name(spare.name), bridge)
            try:
                move(weights, home)
                move(self.path, self.target)
            except OSError as error:
                state = f"the new model is in place, but reads its weights from {spare.name}"
                raise GraphoptError(f"{error.strerror}; {state}") from error
            home.with_name(spare.name).unlink()


def _weights_name(target: Path, spared: Set[Path]) -> str:
    """`<target>.data`, unless that is to be spared, or another model reads it."""
    stem = target.name.encode(errors="replace").decode()  # a location must be UTF-8

    def is_free(name: str) -> bool:
        path = target.with_name(name)
        if not spared.isdisjoint(places_behind(path)):
            return False
        if not os.path.exists(path):
            return True
        readers = map(places_behind, models_that_read(path))
        return path.is_file() and all(place(target) in places for places in readers)

    return next(filter(is_free, _numbered(stem, "data")))


def _numbered(stem: str, suffix: str) -> Iterator[str]:
    return chain([f"{stem}.{suffix}"], (f"{stem}.{n}.{suffix}" for n in count(1)))


@contextmanager
def stage_model(
    model: Model,
    target: StrPath,
    in_place: bool = False,
    spared: Set[Path] = frozenset(),
    apart: bool | None = None,
) -> Iterator[StagedModel]:
    """`in_place` says that the target is the model's own source, whose weights may go.

    The weights file takes none of the places that are `spared`. `apart` says whether to write
    one; by default, a model has one if it came with any or needs it.
    """
    path = Path(target)
    needed = set() if in_place else set(map(place, model.weight_files))
    with folder_beside(path) as folder:
        with about(path):
            staged = StagedModel(model, path, folder, spared | needed, apart)
        yield staged


def write_model(model: Model, target: StrPath, apart: bool | None = None) -> None:
    with stage_model(model, target, apart=apart) as staged:
        staged.commit()
