"""Tells which paths mean one file, and which files belong to a model."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from graphopt.errors import GraphoptError
from graphopt.io.exclusion import stamp
from graphopt.io.messages import tensors_in
from graphopt.io.reading import read_proto
from graphopt.io.text_formats import text_format

_MAX_LINKS = 40
_IR_VERSION_TAG = b"\x08"  # the first byte of a binary model


def place(path: Path) -> Path:
    """The same for every spelling of a path. Only for comparing, as it may have lost its case.

    A link is itself, hard or symbolic, as it is to a rename.
    """
    entry = Path(os.path.realpath(path.parent), path.name)
    if _ignores_case(entry):
        return Path(unicodedata.normalize("NFC", str(entry)).casefold())
    return entry


def places_behind(path: Path) -> set[Path]:
    """All that reading a path depends on: its own place, and each that its links lead through."""
    found = {place(path)}
    for _ in range(_MAX_LINKS):
        if not os.path.islink(path):
            break
        path = path.parent / os.readlink(path)
        found.add(place(path))
    return found


def _ignores_case(path: Path) -> bool:
    """Whether the nearest thing that exists is found under the opposite case too."""
    for each in (path, *path.parents):
        if each.name != each.name.swapcase() and os.path.lexists(each):
            other = each.with_name(each.name.swapcase())
            return os.path.lexists(other) and os.path.samestat(each.lstat(), other.lstat())
    return False


def is_model(path: Path) -> bool:
    with suppress(GraphoptError, OSError):
        return bool(read_proto(path).graph.output)
    return False


def weights_of(model: Path) -> set[Path]:
    """The places of the files that a model names. A file that is no model names none."""
    names = _locations(model.absolute(), stamp(model))
    homes = {model.parent, model.resolve().parent}
    paths = {home / name for home in homes for name in names if "\0" not in name}
    return {each for path in paths for each in places_behind(path)}


@lru_cache(maxsize=4096)  # each result of a run asks about the same neighbours
def _locations(model: Path, _stamp: object) -> frozenset[str]:
    try:
        entries = (e for tensor in tensors_in(read_proto(model)) for e in tensor.external_data)
        return frozenset(str(entry.value) for entry in entries if entry.key == "location")
    except (GraphoptError, OSError):
        return frozenset()


def models_that_read(weights: Path) -> Iterator[Path]:
    """Of any name, in the file's own folder or the one above."""
    wanted, folder = place(weights), weights.parent.resolve()
    for home in dict.fromkeys((folder, folder.parent)):
        for path in sorted(home.glob("*")):
            if _may_name_weights(path) and wanted in weights_of(path):
                yield path


def _may_name_weights(path: Path) -> bool:
    """A glance, which spares most files from being parsed."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if text_format(path):
                    return b"ir_version" in (head := file.read(256)) or b"irVersion" in head
                return path.suffix.lower() == ".onnx" or file.read(1) == _IR_VERSION_TAG
    return False
