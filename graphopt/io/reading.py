"""Reads a model from a file. Large tensors stay there, as spans."""

import mmap
from pathlib import Path

from google.protobuf.message import DecodeError

from graphopt.errors import GraphoptError
from graphopt.io import wire
from graphopt.io.external_data import Locator, embed_unparsed_data
from graphopt.io.text_formats import read_text, text_format
from graphopt.io.wrong_files import require_model_bytes
from graphopt.ir.from_proto import model_from_proto, no_files
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto, TensorProto
from graphopt.ir.tensor import LARGE, OWN_FILE


def read_onnx(source: Path | ModelProto) -> Model:
    if isinstance(source, ModelProto):
        model = model_from_proto(source)
        embed_unparsed_data(model, no_files)
        return model
    locator = Locator(source)
    model = model_from_proto(read_proto(source), locator)
    embed_unparsed_data(model, locator)
    model.weight_files = frozenset(locator.files.values())
    return model


def read_proto(path: Path) -> ModelProto:
    """The message alone. A `Locator` finds the data of its large tensors."""
    require_model_bytes(path)
    form = text_format(path)
    proto = read_text(path, form) if form else _parse_binary(path)
    if not proto.HasField("graph"):
        raise GraphoptError("no graph: the file is truncated, or not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise GraphoptError("no opset imports: the file is truncated or damaged")
    return proto


def _parse_binary(path: Path) -> ModelProto:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        pieces = wire.splice(data, lambda start, end: end - start >= LARGE, _refer_to_span)
    try:
        return ModelProto.FromString(b"".join(p for p in pieces if isinstance(p, bytes)))
    except DecodeError as error:
        raise GraphoptError(
            "not an ONNX model, or one that is damaged or nested too deep"
        ) from error


def _refer_to_span(start: int, end: int) -> list[wire.Piece]:
    fields = TensorProto()
    fields.external_data.add(key=OWN_FILE, value=f"{start} {end - start}")
    return [fields.SerializeToString()]
