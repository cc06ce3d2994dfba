"""Writes a model beside its target, then moves it into place. At no moment is the target broken."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphopt.errors import about
from graphopt.io import wire
from graphopt.io.encoding import MAX_FILE, encode_apart, encode_whole, write_pieces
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
        form = text_format(target)
        if form is not None:
            self.path.write_bytes(print_text(model_to_proto(model), form))
            return
        whole = None if model.weight_files else encode_whole(model)
        if whole is not None and wire.length(whole) <= MAX_FILE:
            write_pieces(self.path, whole)
            return
        name = f"{target.name}.data"
        # The file of that name may hold the weights of the source, which must stay whole.
        while not in_place and target.with_name(name).resolve() in model.weight_files:
            name = f"{name}_"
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
                _move(self.path, self.target)
            elif self.target.exists() and self.target.with_name(self.weights.name).exists():
                self._swap_both(self.weights)
            else:
                _move(self.weights, self.target.with_name(self.weights.name))
                _move(self.path, self.target)

    def _swap_both(self, weights: Path) -> None:
        """Two files can't change at once, so a model that reads a copy bridges the gap."""
        folder = self.path.parent
        spare, bridge = folder / f"{weights.name}{folder.name}", folder / f"{folder.name}.bridge"
        shutil.copyfile(weights, spare)
        bridge.write_bytes(encode_apart(self.model, spare.name)[0])
        _flush(spare)
        _move(spare, self.target.with_name(spare.name))
        _move(bridge, self.target)
        _move(weights, self.target.with_name(weights.name))
        _move(self.path, self.target)
        self.target.with_name(spare.name).unlink()


@contextmanager
def stage_model(model: Model, target: StrPath, in_place: bool = False) -> Iterator[StagedModel]:
    """`in_place` says that the target is the model's own source, whose weights may go."""
    path = Path(target)
    with _folder_beside(path) as folder:
        with about(path):
            staged = StagedModel(model, path, folder, in_place)
        yield staged


def write_model(model: Model, target: StrPath) -> None:
    with stage_model(model, target) as staged:
        staged.commit()


def replace_file(target: StrPath, content: bytes) -> None:
    path = Path(target)
    with _folder_beside(path) as folder, about(path):
        (folder / path.name).write_bytes(content)
        _move(folder / path.name, path)


@contextmanager
def _folder_beside(target: Path) -> Iterator[Path]:
    with about(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".graphopt-", dir=target.parent)
    with scratch as folder:
        yield Path(folder)


def _move(source: Path, target: Path) -> None:
    if target.is_file():
        # The old contents are about to go, so the new must outlast a power cut.
        _flush(source)
        shutil.copymode(target, source)
    source.replace(target)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
