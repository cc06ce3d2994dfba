"""What a dense model says, in its metadata, about the tables that were moved out of it."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.tensor import Array

KEY = "graphopt.split"
VERSION = 1  # of this metadata, and of the stores

_BLOCK_BYTES = 4 << 20
_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class StoredTable:
    name: str
    dtype: str  # as numpy spells it
    shape: tuple[int, ...]  # the first axis counts the rows
    digest: str  # of the type, the shape and all rows
    sample_digest: str  # of the rows at `sample_ids`

    @staticmethod
    def of(name: str, rows: Array) -> "StoredTable":
        state = hashlib.sha256(f"{rows.dtype.str}{rows.shape}".encode())
        for _, block in blocks(rows):
            state.update(block.tobytes())
        sample = digest_of(rows[sample_ids(len(rows))])
        return StoredTable(name, rows.dtype.str, rows.shape, state.hexdigest(), sample)

    @property
    def key(self) -> str:
        """Its name in a store. The digest keeps apart the tables of models that share one."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", f"{self.name[-64:]}-{self.digest[:24]}")


@dataclass(frozen=True)
class Port:
    """How one lookup of the dense model asks for rows and gets them. All are names of values."""

    table: int  # an index into the manifest's tables
    ids: str  # an input or an output: the ids that it reads, or in a subgraph those that it may
    rows: str  # an input: a row for each distinct id
    keys: str | None  # an input: the distinct ids
    slots: str | None  # an input: the place of each id's row. A subgraph finds it from `keys`

    @property
    def inputs(self) -> list[str]:
        return [name for name in (self.rows, self.keys, self.slots) if name is not None]


@dataclass(frozen=True)
class Manifest:
    tables: list[StoredTable]
    ports: list[Port]
    outputs: list[str]  # of the whole model

    def write(self, model: Model) -> None:
        model.set_metadata(KEY, versioned(asdict(self)))

    @staticmethod
    def read(model: Model) -> "Manifest":
        text = model.metadata(KEY)
        if text is None:
            raise GraphoptError("it was not written by `graphopt tables split`")
        with parsing(text, f"the metadata {KEY}") as stored:
            tables = [StoredTable(**t | {"shape": tuple(t["shape"])}) for t in stored["tables"]]
            ports = [Port(**port) for port in stored["ports"]]
            known = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
            named = {name for port in ports for name in (port.ids, *port.inputs)}
            if not known >= named | set(stored["outputs"]):
                raise GraphoptError("it has lost inputs or outputs since its tables were split off")
            if any(port.table not in range(len(tables)) for port in ports):
                raise ValueError("no such table")
            return Manifest(tables, ports, stored["outputs"])


def versioned(content: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **content})


@contextmanager
def parsing(text: str | bytes, subject: str) -> Iterator[dict[str, Any]]:
    """The JSON that `versioned` wrote. A field that the body misses means that it is damaged."""
    try:
        stored = json.loads(text)
        if stored["version"] > VERSION:
            version = stored["version"]
            raise GraphoptError(f"{subject} has version {version}; upgrade graphopt to read it")
        yield stored
    except (ValueError, KeyError, TypeError) as error:
        raise GraphoptError(f"{subject} is damaged") from error


def blocks(rows: Array) -> Iterator[tuple[int, Array]]:
    """The rows, a few megabytes at a time, each block with the id of its first."""
    step = max(1, _BLOCK_BYTES // max(rows[:1].nbytes, 256))
    return ((start, rows[start : start + step]) for start in range(0, len(rows), step))


def sample_ids(count: int) -> Array:
    """Evenly spread, with the first row and the last."""
    return np.unique(np.arange(_SAMPLED_ROWS) * (count - 1) // (_SAMPLED_ROWS - 1))


def digest_of(rows: Array) -> str:
    return hashlib.sha256(rows.tobytes()).hexdigest()
