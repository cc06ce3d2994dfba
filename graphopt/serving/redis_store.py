"""A Redis server or cluster: `graphopt:<key>` is a table's header, `graphopt:<key>:<id>` a row."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import urlsplit

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.tensor import Array
from graphopt.serving.manifest import StoredTable, blocks
from graphopt.serving.store import Store

SCHEMES = ("redis", "rediss", "unix")
_TIMEOUTS = {"socket_connect_timeout": 5, "socket_timeout": 30}  # seconds; the URL may set others
_BATCH_BYTES = 256 << 10  # small, since a request counts towards the server's memory
_KEY_OVERHEAD = 64
_COPIES = 3  # of a request in the server: as it came, as it was parsed, and as it is stored
_ADVICE = "set its maxmemory-policy to noeviction"


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self.label = _without_secrets(url)
        try:
            import redis
        except ImportError as error:
            raise GraphoptError("a Redis store needs `pip install 'graphopt[redis]'`") from error
        self._errors = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)
        self._denied = redis.ResponseError
        with self._talking():
            client: Any = redis.Redis.from_url(url, **_TIMEOUTS)
            try:
                # Not INFO, which access lists often deny. A cluster's client needs this anyway.
                client.execute_command("CLUSTER SLOTS")
            except redis.ResponseError:
                clustered = False
            else:
                clustered = True
                client.close()
                client = redis.RedisCluster.from_url(url, **_TIMEOUTS)
        self._client, self._clustered = client, clustered
        # In a cluster, these send one pipeline to each node.
        self._get_many = client.mget_nonatomic if clustered else client.mget
        self._set_many = client.mset_nonatomic if clustered else client.mset

    def fetch(self, table: StoredTable, ids: Array) -> Array:
        with self._talking():
            found = self._get_many(_keys(table, ids.tolist()))
        size = math.prod(table.shape[1:]) * np.dtype(table.dtype).itemsize
        for each, row in zip(ids.tolist(), found, strict=True):
            if row is None or len(row) != size:
                raise self._damaged(table, f"lacks row {each}")
        return np.frombuffer(b"".join(found), table.dtype).reshape(len(ids), *table.shape[1:])

    def close(self) -> None:
        self._client.close()

    def doubts(self) -> list[str]:
        found, url = [], urlsplit(self.label)
        if url.scheme != "unix" and (database := url.path.strip("/")) and not database.isdecimal():
            found.append(f"{self.label}: {database!r} is no number of a database, and is ignored")
        if self._room() not in (None, math.inf):
            found.append(f"{self.label} evicts keys when it is full, rows too; {_ADVICE}")
        return found

    def _write_rows(self, tables: Sequence[tuple[StoredTable, Array]]) -> None:
        room = self._room()
        for table, start, block in _batches(tables):
            keys = _keys(table, range(start, start + len(block)))
            entries = {key: row.tobytes() for key, row in zip(keys, block, strict=True)}
            # What the server would evict may be anyone's, so this stops before it starts to.
            if room not in (None, math.inf) and (self._room() or 0) < _COPIES * _cost(entries):
                self._give_up(table, tables)
            with self._talking():
                self._set_many(entries)
        if room != math.inf:
            self._require_all_rows(tables)

    def _require_all_rows(self, tables: Sequence[tuple[StoredTable, Array]]) -> None:
        for table, start, block in _batches(tables):
            with self._talking():
                found = self._get_many(_keys(table, range(start, start + len(block))))
            if None in found:
                self._give_up(table, tables)

    def _room(self) -> float | None:
        """The bytes that the fullest node takes before it evicts rows. None if we may not ask."""
        with self._talking():
            try:
                nodes = [client.info("memory") for client in self._nodes()]
            except self._denied:
                return None
        # The other policies evict only keys that expire, or refuse the write.
        evicting = [n for n in nodes if str(n.get("maxmemory_policy")).startswith("allkeys")]
        rooms = (n["maxmemory"] - n["used_memory"] for n in evicting if n.get("maxmemory"))
        return float(min(rooms, default=math.inf))

    def _nodes(self) -> list[Any]:
        if not self._clustered:
            return [self._client]
        return [self._client.get_redis_connection(node) for node in self._client.get_primaries()]

    def _give_up(self, table: StoredTable, tables: Sequence[tuple[StoredTable, Array]]) -> NoReturn:
        """Frees the room again, or the server would evict on the next write of anyone."""
        unfinished = [each for each in tables if self._read_header(each[0]) is None]
        for each, start, block in _batches(unfinished):
            with self._talking(), self._client.pipeline(transaction=False) as pipeline:
                for key in _keys(each, range(start, start + len(block))):
                    pipeline.delete(key)
                pipeline.execute()
        fault = f"the table {table.name!r} does not fit, and the server evicts keys to make room"
        raise GraphoptError(f"{self.label}: {fault}; raise its maxmemory, and {_ADVICE}")

    def _write_header(self, table: StoredTable, header: bytes) -> None:
        with self._talking():
            self._client.set(_prefix(table), header)

    def _read_header(self, table: StoredTable) -> bytes | None:
        with self._talking():
            header: bytes | None = self._client.get(_prefix(table))
        return header

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """The cause is not chained, since a traceback through the client could show the URL."""
        try:
            yield
        except self._errors as error:
            raise GraphoptError(f"{self.label}: the store failed: {error}") from None
        except (ValueError, TypeError):
            raise GraphoptError(f"{self.label}: redis-py does not take this URL") from None


def _batches(
    tables: Sequence[tuple[StoredTable, Array]],
) -> Iterator[tuple[StoredTable, int, Array]]:
    return ((table, *each) for table, rows in tables for each in blocks(rows, _BATCH_BYTES))


def _cost(entries: dict[str, bytes]) -> int:
    return sum(len(key) + len(row) + _KEY_OVERHEAD for key, row in entries.items())


def _keys(table: StoredTable, ids: Iterable[int]) -> list[str]:
    prefix = _prefix(table)
    return [f"{prefix}:{each}" for each in ids]


def _prefix(table: StoredTable) -> str:
    return f"graphopt:{table.key}"


def _without_secrets(url: str) -> str:
    """A password may stand before the host or in the query."""
    try:
        parts = urlsplit(url)
        # With a bare / ? or # in a password, its first part would be taken for the host.
        if "@" in parts.path + parts.query + parts.fragment or parts.port == 0:
            raise ValueError
    except ValueError:
        raise GraphoptError(
            "the store's URL is malformed; percent-encode any special characters in its password"
        ) from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
