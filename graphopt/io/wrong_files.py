"""Names what people often have in the place of a model or its weights."""

import codecs
import stat
from pathlib import Path

from graphopt.errors import GraphoptError

_HEAD = 512
# The offset of each mark, the mark, and what it shows.
_OTHER_FORMATS = (
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; unpack or export it"),
    (0, b"\x1f\x8b\x08", "a gzip archive; unpack it"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX"),
    (0, b"GGUF", "a GGUF model, not ONNX"),
    (4, b"TFL3", "a TensorFlow Lite model; convert it to ONNX"),
    (4, b"ORTM", "in onnxruntime's own format; give the .onnx file that it was made from"),
    (6, b'\0\0{"', "a safetensors file, which has weights but no graph"),
)


def refuse_placeholder(path: Path, role: str = "the file") -> None:
    head = _head(path).removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if head.startswith(b"version https://git-lfs"):
        raise GraphoptError(f"{role} is a Git LFS pointer; run `git lfs pull`")
    if head.startswith((b"<!doctype", b"<html", b"<head>", b"<?xml ", b"<!-- ")):
        raise GraphoptError(f"{role} is an HTML page; download the raw file instead")


def require_model_bytes(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):
        raise GraphoptError("this is not a regular file; save the model to one first")
    refuse_placeholder(path)
    head = _head(path)
    if len(head) < _HEAD and not head.removeprefix(codecs.BOM_UTF8).strip():
        raise GraphoptError("the file is empty")
    for offset, mark, shown in _OTHER_FORMATS:
        if head.startswith(mark, offset):
            raise GraphoptError(f"the file is {shown}")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)
