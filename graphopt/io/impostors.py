"""Names what people often have in the place of a model or its weights."""

import codecs
from pathlib import Path

from graphopt.errors import GraphoptError


def refuse_impostor(path: Path, role: str = "the file") -> None:
    with path.open("rb") as file:
        head = file.read(512).removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if head.startswith(b"version https://git-lfs"):
        raise GraphoptError(f"{role} is a Git LFS pointer; run `git lfs pull`")
    if head.startswith((b"<!doctype", b"<html", b"<head>", b"<?xml ", b"<!-- ")):
        raise GraphoptError(f"{role} is an HTML page; download the raw file instead")


def require_model_bytes(path: Path) -> None:
    refuse_impostor(path)
    if path.stat().st_size < 512 and not path.read_bytes().removeprefix(codecs.BOM_UTF8).strip():
        raise GraphoptError("the file is empty")
