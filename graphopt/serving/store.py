"""What all stores have in common: a table counts as stored once its header is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict

from graphopt.errors import GraphoptError
from graphopt.ir.tensor import Array
from graphopt.metadata.versioned import dumps, reading
from graphopt.serving.manifest import VERSION, StoredTable, digest_of, sample_ids


class Store(ABC):
    """Each method raises GraphoptError, with the store's label, if the store fails."""

    label: str  # how messages name the store; it holds no password

    def fill(self, tables: Sequence[tuple[StoredTable, Array]]) -> None:
        self._write_rows(tables)
        for table, _ in tables:
            self._write_header(table, dumps(VERSION, **asdict(table)).encode())

    def doubts(self) -> list[str]:
        """Warnings for whoever fills this store."""
        return []

    def require(self, table: StoredTable) -> None:
        """Check that the store holds this very table."""
        header = self._read_header(table)
        if header is None:
            raise GraphoptError(
                f"{self.label}: this model's table {table.name!r} is not there; "
                "the store is empty, half filled, or from another model"
            )
        subject = f"{self.label}: the header of the table {table.name!r}"
        with reading(header, VERSION, subject) as stored:
            digest = stored["digest"]
        sample = self.fetch(table, sample_ids(table.shape[0]))
        if (digest, digest_of(sample)) != (table.digest, table.sample_digest):
            raise self._damaged(table, "has other rows than this model's")

    @abstractmethod
    def fetch(self, table: StoredTable, ids: Array) -> Array:
        """The rows of these ids, which lie within the table, in one request."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write_rows(self, tables: Sequence[tuple[StoredTable, Array]]) -> None: ...

    @abstractmethod
    def _write_header(self, table: StoredTable, header: bytes) -> None: ...

    @abstractmethod
    def _read_header(self, table: StoredTable) -> bytes | None: ...

    def _damaged(self, table: StoredTable, fault: str) -> GraphoptError:
        return GraphoptError(
            f"{self.label}: the table {table.name!r} {fault}; the store is half filled, "
            "damaged, or from another model, so run `graphopt tables split` again"
        )
