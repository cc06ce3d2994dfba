"""What the JSON files of a recording and of a folder of results have in common."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from graphopt.apps.hook.digests import identify_file
from graphopt.errors import GraphoptError, about

_T = TypeVar("_T")


def model_digest(path: Path) -> str:
    """It covers the model's weights files too."""
    try:
        return identify_file(str(path)).digest
    except OSError as error:
        raise GraphoptError(f"{error.filename or path}: {error.strerror}") from error


def encode(version: int, **content: Any) -> bytes:
    return json.dumps({"format_version": version, **content}, indent=1).encode() + b"\n"


@contextmanager
def reading(path: Path, known_version: int) -> Iterator[dict[str, Any]]:
    """Gives the content. A key or a type that the block finds wrong means that it is damaged."""
    with about(path):
        try:
            content = json.loads(path.read_bytes())
            version = typed(content["format_version"], int)
            if version > known_version:
                raise GraphoptError(f"it has the newer format version {version}; upgrade graphopt")
            yield content
        except KeyError as error:
            raise GraphoptError(f"it is damaged: {error} is missing") from error
        except (ValueError, TypeError, RecursionError) as error:
            raise GraphoptError(f"it is damaged: {error}") from error


def typed(value: Any, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise TypeError(f"{str(value)[:40]!r} is no {kind.__name__}")
    return value


def optional_path(value: Any) -> Path | None:
    return None if value is None else Path(typed(value, str))


def inside(folder: Path, name: Any) -> Path:
    relative = Path(typed(name, str))
    if relative.anchor or ".." in relative.parts or not relative.parts:
        raise ValueError(f"{name!r} is not a file in its folder")
    return folder / relative
