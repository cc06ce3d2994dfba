"""Reads a model from a file. Large tensors stay there, as spans."""

import mmap
from pathlib import Path

from google.protobuf.message import DecodeError

from graphopt.errors import GraphoptError, about
from graphopt.io import wire
from graphopt.io.external_data import OWN_FILE, Locator
from graphopt.io.impostors import require_model_bytes
from graphopt.io.paddle import is_paddle, read_paddle
from graphopt.io.text_formats import parse_text, text_format
from graphopt.ir.from_proto import model_from_proto
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto, TensorProto
from graphopt.ir.tensor import LARGE
from graphopt.options import StrPath

Source = StrPath | ModelProto


def read_model(source: Source) -> Model:
    """Raises GraphoptError, with the file and the cause. Shapes are not inferred yet."""
    if isinstance(source, ModelProto):
        return model_from_proto(source)
    path = Path(source)
    with about(path):
        if is_paddle(path):
            return read_paddle(path)
        locator = Locator(path)
        model = model_from_proto(read_proto(path), locator)
        model.weight_files = frozenset(locator.files.values())
        return model


def read_proto(path: Path) -> ModelProto:
    """The message alone. A `Locator` finds the data of its large tensors."""
    require_model_bytes(path)
    form = text_format(path)
    proto = parse_text(path, form) if form else _parse_binary(path)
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
    fields = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in ((OWN_FILE, ""), ("offset", start), ("length", end - start)):
        fields.external_data.add(key=key, value=str(value))
    return [fields.SerializeToString()]


def stored_size(source: Source, model: Model) -> int:
    """The bytes of the model that was read from `source`, with its weight files."""
    if isinstance(source, ModelProto):
        return source.ByteSize()
    return sum(
        path.stat().st_size for path in {Path(source), *model.weight_files} if path.is_file()
    )
