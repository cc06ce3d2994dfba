"""The JSON documents that graphopt keeps in a model or a store. Each has a `version`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from graphopt.errors import GraphoptError

_T = TypeVar("_T")


def dumps(version: int, **content: Any) -> str:
    return json.dumps({"version": version, **content})


@contextmanager
def reading(text: str | bytes, version: int, subject: str) -> Iterator[dict[str, Any]]:
    """If the body misses a field, or meets one of another type, the document is damaged."""
    try:
        document = json.loads(text)
        found = typed(document["version"], int)
        if found > version:
            raise GraphoptError(f"{subject} has version {found}; upgrade graphopt to read it")
        if found < 1:
            raise ValueError("versions start at 1")
        yield document
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise GraphoptError(f"{subject} is damaged") from error


def typed(field: Any, kind: type[_T]) -> _T:
    if type(field) is not kind:
        raise TypeError(f"not of type {kind.__name__}")
    return field


def list_of(field: Any, kind: type[_T]) -> list[_T]:
    return [typed(item, kind) for item in typed(field, list)]
