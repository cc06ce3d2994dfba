"""A model is known by the digest of its file and of its weights files."""

from __future__ import annotations

import hashlib
import mmap
import os
from typing import NamedTuple

# How a tensor's `external_data` entry for its file is spelled on the wire, around two lengths.
# A search for these bytes takes a fraction of the time of a walk through the messages in Python.
_ENTRY_TAG = 0x6A
_LOCATION = b"\x0a\x08location\x12"


class Identity(NamedTuple):
    digest: str
    weights: dict[str, str]  # the path of each weights file, by the location that the model gives


def identify_file(path: str) -> Identity:
    # A hub's cache links a model and its weights into one folder of blobs.
    homes = [os.path.dirname(path), os.path.dirname(os.path.realpath(path))]
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return identify_bytes(b"", homes)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as model:
            return identify_bytes(model, homes)


def identify_bytes(model: bytes | mmap.mmap, homes: list[str]) -> Identity:
    """`homes` are the folders in which to look for weights files."""
    digests, weights = [hashlib.sha256(model).hexdigest()], {}
    for location in sorted(_locations(model)):
        paths = [os.path.join(home, location) for home in homes]
        weights[location] = next(filter(os.path.isfile, paths), paths[0])
        digests.append(_file_digest(weights[location]))
    if not weights:
        return Identity(digests[0], weights)
    return Identity(hashlib.sha256("".join(digests).encode()).hexdigest(), weights)


def _file_digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _locations(model: bytes | mmap.mmap) -> set[str]:
    found = set()
    start = model.find(_LOCATION, 0)
    while start >= 0:
        at = start + len(_LOCATION)
        length, first = _length_at(model, at)
        entry = first + length - start
        tag = start - (2 if entry < 0x80 else 3)
        if tag >= 0 and model[tag] == _ENTRY_TAG and _length_at(model, tag + 1) == (entry, start):
            found.add(os.fsdecode(model[first : first + length]))
        start = model.find(_LOCATION, at)
    return found


def _length_at(model: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """A varint of one or two bytes, which is enough for a path, and the place after it."""
    low, high = model[at : at + 2].ljust(2, b"\0")
    return (low, at + 1) if low < 0x80 else (low & 0x7F | high << 7, at + 2)
