"""Picks the kind of store that a folder or a URL names."""

import re
from pathlib import Path

from graphopt.errors import GraphoptError
from graphopt.options import StrPath
from graphopt.serving.folder_store import FolderStore
from graphopt.serving.redis_store import SCHEMES, RedisStore
from graphopt.serving.store import Store


def open_store(where: StrPath) -> Store:
    folder = folder_of(where)
    return RedisStore(str(where)) if folder is None else FolderStore(folder)


def folder_of(where: StrPath) -> Path | None:
    """None for the URL of a server."""
    text = str(where)
    if text.startswith(tuple(f"{scheme}://" for scheme in SCHEMES)):
        return None
    # A mistyped URL must not become a folder, or a message, with a password in its name.
    scheme = text.strip().partition(":")[0].lower()
    has_login = re.match(r"[^/\\]*:[^/\\]+@", text)
    if not text or "://" in text or has_login or (":" in text and scheme in SCHEMES):
        kinds = ", ".join(f"{scheme}://" for scheme in SCHEMES)
        raise GraphoptError(f"a store is a folder, or a URL that starts with one of {kinds}")
    return Path(text)
