"""A folder with `<key>.npy` and `<key>.json` for each table."""

import filecmp
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from graphopt.errors import GraphoptError, about
from graphopt.io import replace_file
from graphopt.io.atomic import folder_beside, move
from graphopt.ir.tensor import Array
from graphopt.serving.manifest import StoredTable, blocks
from graphopt.serving.store import Store

FILE_NAMES = r".*-[0-9a-f]{24}\.(npy|json)"


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder, self.label = folder, str(folder)
        self._mapped: dict[StoredTable, Array] = {}

    def fetch(self, table: StoredTable, ids: Array) -> Array:
        if table not in self._mapped:
            self._mapped[table] = self._map(table)
        return np.asarray(self._mapped[table][ids])

    def close(self) -> None:
        self._mapped.clear()

    def _map(self, table: StoredTable) -> Array:
        try:
            rows: Array = np.load(self.folder / f"{table.key}.npy", mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged(table, f"can't be read from {table.key}.npy") from error
        if (rows.dtype.str, rows.shape) != (table.dtype, table.shape):
            raise self._damaged(table, "has another type or shape than this model's")
        return rows

    def doubts(self) -> list[str]:
        if re.fullmatch(r"[\w.-]{2,}:\d+(/\d+)?", self.label):
            return [f"the store {self.label} is a folder; a server is redis://{self.label}"]
        return []

    def _write_rows(self, tables: Sequence[tuple[StoredTable, Array]]) -> None:
        for table, rows in tables:
            # Written aside and renamed, because a running session may have the old file mapped.
            target = self.folder / f"{table.key}.npy"
            with folder_beside(target) as scratch, about(self.folder):
                path = scratch / target.name
                with path.open("wb") as file:
                    header = {"descr": table.dtype, "fortran_order": False, "shape": table.shape}
                    npy.write_array_header_1_0(file, header)
                    file.writelines(block.tobytes() for _, block in blocks(rows))
                # Windows replaces no file that is mapped, so one that is right already stays.
                if not (target.is_file() and filecmp.cmp(path, target, shallow=False)):
                    move(path, target)

    def _write_header(self, table: StoredTable, header: bytes) -> None:
        replace_file(self.folder / f"{table.key}.json", header)

    def _read_header(self, table: StoredTable) -> bytes | None:
        with about(self.folder):
            if not self.folder.is_dir():
                raise GraphoptError("there is no such folder of tables")
            path = self.folder / f"{table.key}.json"
            return path.read_bytes() if path.exists() else None
