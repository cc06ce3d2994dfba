"""Writes a model beside its target, then moves it into place. At no moment is the target broken."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from graphopt.errors import GraphoptError, about
from graphopt.io import wire
from graphopt.io.atomic import entry, flush, folder_beside, move
from graphopt.io.encoding import MAX_FILE, encode_apart, encode_whole, write_pieces
from graphopt.io.reading import weight_files_named_by
from graphopt.io.text_formats import print_text, text_format
from graphopt.ir.graph import Model
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import StrPath


class StagedModel:
    """A model written at `path`, in a folder of its own, that `commit` moves to `target`."""

    def __init__(self, model: Model, target: Path, folder: Path, in_place: bool) -> None:
        self.model, self.target = model, target
        self.path = folder / target.name
        self.weights: Path | None = None
        if entry(target) in model.weight_files:
            raise GraphoptError("this file holds the weights of the model")
        form = text_format(target)
        if form is not None:
            self.path.write_bytes(print_text(model_to_proto(model), form))
            return
        whole = None if model.weight_files else encode_whole(model)
        if whole is not None and wire.length(whole) <= MAX_FILE:
            write_pieces(self.path, whole)
            return
        name = _weights_name(target, frozenset() if in_place else model.weight_files)
        structure, weights = encode_apart(model, name)
        self.path.write_bytes(structure)
        if weights:
            self.weights = folder / name
            write_pieces(self.weights, weights)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self.weights) if path is not None)

    def commit(self) -> None:
        with about(self.target):
            if self.weights is None:
                move(self.path, self.target)
                return
            home = self.target.with_name(self.weights.name)
            if self.target.exists():
                flush(self.weights)
                if home.exists():
                    self._swap_both(self.weights, home)
                    return
            move(self.weights, home)
            move(self.path, self.target)

    def _swap_both(self, weights: Path, home: Path) -> None:
        """Two files can't change at once, so a model that reads a copy bridges the gap."""
        folder = self.path.parent
        # Not a hard link: onnx refuses a weights file that has two names.
        spare, bridge = folder / f"{folder.name[1:]}.data", folder / f"{folder.name}.bridge"
        shutil.copyfile(weights, spare)
        bridge.write_bytes(encode_apart(self.model, spare.name)[0])
        flush(spare)
        move(spare, home.with_name(spare.name))
        move(bridge, self.target)
        move(weights, home)
        move(self.path, self.target)
        home.with_name(spare.name).unlink()


def _weights_name(target: Path, needed: frozenset[Path]) -> str:
    """`<target>.data`, unless that is `needed`, or another model in the folder reads it."""
    stem = target.name.encode(errors="replace").decode()  # a location must be UTF-8

    def is_free(name: str) -> bool:
        path = entry(target.with_name(name))
        if not path.exists():
            return True
        models = (each for each in path.parent.glob("*.[oO][nN][nN][xX]") if each != entry(target))
        shared = any(path in weight_files_named_by(each) for each in models)
        return path.is_file() and not shared and path.resolve() not in needed

    return next(filter(is_free, chain([f"{stem}.data"], (f"{stem}.{n}.data" for n in count(1)))))


@contextmanager
def stage_model(model: Model, target: StrPath, in_place: bool = False) -> Iterator[StagedModel]:
    """`in_place` says that the target is the model's own source, whose weights may go."""
    path = Path(target)
    with folder_beside(path) as folder:
        with about(path):
            staged = StagedModel(model, path, folder, in_place)
        yield staged


def write_model(model: Model, target: StrPath) -> None:
    with stage_model(model, target) as staged:
        staged.commit()
