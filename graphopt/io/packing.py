"""A model as bytes for a runtime. Its large tensors stay in their files, as external data."""

import os
from dataclasses import dataclass
from pathlib import Path

from graphopt.io.reading import read_proto
from graphopt.io.text_formats import text_format
from graphopt.ir.from_proto import model_from_proto
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto, TensorProto
from graphopt.ir.tensor import Span, Tensor
from graphopt.ir.to_proto import model_to_proto, place_in_file, place_inline
from graphopt.runtimes import Openable


@dataclass(frozen=True)
class Packed:
    message: bytes
    folder: str  # holds all the files that the message refers to
    nbytes: int  # of the message and its external data

    @property
    def openable(self) -> Openable:
        return Openable(self.message, self.folder)


def openable(source: Path | ModelProto) -> Openable:
    """The user's own model, untouched by our graph. No runtime opens text, so onnx parses that."""
    if isinstance(source, ModelProto):
        return Openable(source.SerializeToString())
    if text_format(source):
        return Openable(read_proto(source).SerializeToString(), str(source.absolute().parent))
    return Openable(source.absolute())


def pack(model: Model) -> Packed:
    external: list[tuple[Span, TensorProto]] = []

    def place(tensor: Tensor, message: TensorProto) -> None:
        if tensor.span is None or not _is_text(tensor.span.path):
            place_inline(tensor, message)
        else:
            external.append((tensor.span, message))

    proto = model_to_proto(model, place)
    # A runtime follows no link out of the folder, so it gets the real paths.
    files = {path: path.resolve() for path in {span.path for span, _ in external}}
    folder = os.path.commonpath([path.parent for path in files.values()]) if files else ""
    locations = {path: str(real.relative_to(folder)) for path, real in files.items()}
    for span, message in external:
        place_in_file(message, locations[span.path], span.offset, span.length)
    data = proto.SerializeToString()
    return Packed(data, folder, len(data) + sum(span.length for span, _ in external))


def _is_text(path: Path) -> bool:
    """A file's name may be bytes that are not UTF-8, which a message can't hold."""
    return str(path).encode(errors="replace") == os.fsencode(path)


def unpack(proto: ModelProto, folder: str) -> Model:
    def locate(message: TensorProto) -> Span:
        location, offset, length = (entry.value for entry in message.external_data)
        return Span(Path(folder, location), int(offset), int(length))

    return model_from_proto(proto, locate)
