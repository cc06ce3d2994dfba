"""What a dense model says, in its metadata, about the tables that were moved out of it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.tensor import Array
from graphopt.metadata.versioned import dumps, list_of, reading, typed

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

    @staticmethod
    def parse(stored: dict[str, Any]) -> "StoredTable":
        name, dtype, digest, sample = (
            typed(stored[field], str) for field in ("name", "dtype", "digest", "sample_digest")
        )
        shape = tuple(list_of(stored["shape"], int))
        if min(shape) < 1 or np.dtype(dtype).hasobject:
            raise ValueError("no table of numbers")
        return StoredTable(name, dtype, shape, digest, sample)

    @property
    def key(self) -> str:
        """Its name in a store. The digest keeps apart the tables of models that share one."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", f"{self.name[-64:]}-{self.digest[:24]}")


@dataclass(frozen=True)
class NoiseSite:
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
    ports: list[NoiseSite]
    outputs: list[str]  # of the whole model

    def write(self, model: Model) -> None:
        model.set_metadata(KEY, dumps(VERSION, **asdict(self)))

    @staticmethod
    def read(model: Model) -> "Manifest":
        text = model.metadata(KEY)
        if text is None:
            raise GraphoptError("it was not written by `graphopt tables split`")
        with reading(text, VERSION, f"the metadata {KEY}") as stored:
            tables = [StoredTable.parse(table) for table in list_of(stored["tables"], dict)]
            ports = [NoiseSite(**port) for port in list_of(stored["ports"], dict)]
            outputs = list_of(stored["outputs"], str)
            known = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
            named = {name for port in ports for name in (port.ids, *port.inputs)}
            if not known >= named | set(outputs):
                raise GraphoptError("it has lost inputs or outputs since its tables were split off")
            if any(typed(port.table, int) not in range(len(tables)) for port in ports):
                raise ValueError("no such table")
            return Manifest(tables, ports, outputs)


def blocks(rows: Array, size: int = _BLOCK_BYTES) -> Iterator[tuple[int, Array]]:
    """The rows, about `size` bytes at a time, each block with the id of its first."""
    step = max(1, size // max(rows[:1].nbytes, 256))
    return ((start, rows[start : start + step]) for start in range(0, len(rows), step))


def sample_ids(count: int) -> Array:
    """Evenly spread, with the first row and the last."""
    return np.unique(np.arange(_SAMPLED_ROWS) * (count - 1) // (_SAMPLED_ROWS - 1))


def digest_of(rows: Array) -> str:
    return hashlib.sha256(rows.tobytes()).hexdigest()
