"""A Redis server or cluster: `graphopt:<key>` is a table's header, `graphopt:<key>:<id>` a row."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.tensor import Array
from graphopt.serving.manifest import StoredTable, blocks
from graphopt.serving.store import Store

SCHEMES = ("redis", "rediss", "unix")
_TIMEOUTS = {"socket_connect_timeout": 5, "socket_timeout": 30}  # seconds; the URL may set others


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self.label = _without_secrets(url)
        try:
            import redis
        except ImportError as error:
            raise GraphoptError("a Redis store needs `pip install 'graphopt[redis]'`") from error
        self._errors = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)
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
        self._client = client
        # In a cluster, these send one pipeline to each node.
        self._get_many = client.mget_nonatomic if clustered else client.mget
        self._set_many = client.mset_nonatomic if clustered else client.mset

    def fetch(self, table: StoredTable, ids: Array) -> Array:
        prefix = _prefix(table)
        with self._talking():
            found = self._get_many([f"{prefix}:{each}" for each in ids.tolist()])
        size = math.prod(table.shape[1:]) * np.dtype(table.dtype).itemsize
        for each, row in zip(ids.tolist(), found, strict=True):
            if row is None or len(row) != size:
                raise self._damaged(table, f"lacks row {each}")
        return np.frombuffer(b"".join(found), table.dtype).reshape(len(ids), *table.shape[1:])

    def close(self) -> None:
        self._client.close()

    def _write_rows(self, table: StoredTable, rows: Array) -> None:
        prefix = _prefix(table)
        for start, block in blocks(rows):
            entries = {f"{prefix}:{each}": row.tobytes() for each, row in enumerate(block, start)}
            with self._talking():
                self._set_many(entries)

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
