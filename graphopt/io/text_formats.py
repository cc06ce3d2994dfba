"""The text forms of a model, which the extension of the file selects."""

import warnings
from pathlib import Path
from textwrap import shorten

from graphopt.errors import GraphoptError
from graphopt.io.messages import differing_field, tensors_in
from graphopt.ir.proto import ModelProto

_FORMATS = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
}


def text_format(path: Path) -> str | None:
    return _FORMATS.get(path.suffix.lower())


def read_text(path: Path, form: str) -> ModelProto:
    try:
        return _parse(path.read_text("utf-8-sig"), form)
    except UnicodeDecodeError as error:
        raise GraphoptError("the text is not UTF-8; a binary model should end in .onnx") from error


def _parse(text: str | bytes, form: str) -> ModelProto:
    from google.protobuf import json_format, message, text_format
    from onnx import parser, serialization

    errors = (parser.ParseError, json_format.Error, text_format.Error, message.Error)
    try:
        with warnings.catch_warnings(action="ignore"):
            return serialization.registry.get(form).deserialize_proto(text, ModelProto())
    except (*errors, ValueError, IndexError, RuntimeError) as error:
        said = next(iter(error.args), "")
        lines = (said.decode(errors="replace") if isinstance(said, bytes) else str(said)).split(
            "\n"
        )
        # The parsers quote the whole line, which may be the whole file.
        detail = " ".join(shorten(line, 160, placeholder=" ...") for line in lines[:3])
        raise GraphoptError(f"truncated or invalid {form}: {detail}") from error


def print_text(proto: ModelProto, form: str) -> bytes:
    from onnx import serialization

    text = bytes(serialization.registry.get(form).serialize_proto(proto))
    if form == "onnxtxt" and (lost := _lost_in(text, proto)):
        raise GraphoptError(f"ONNX text can't hold {lost}; write .onnx or .textproto")
    return text


def _lost_in(text: bytes, proto: ModelProto) -> str | None:
    """ONNX's own syntax has no spelling for much of a model, and its printer keeps quiet."""
    try:
        lost = differing_field(_with_raw_data(proto), _with_raw_data(_parse(text, "onnxtxt")))
    except GraphoptError:
        return "this model"
    return lost and f"this model's {lost}"


def _with_raw_data(proto: ModelProto) -> ModelProto:
    from onnx import numpy_helper

    copy = ModelProto()
    copy.CopyFrom(proto)
    for tensor in tensors_in(copy):
        if tensor.data_type != tensor.STRING:
            data = numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
            for kind in ("float", "double", "int32", "int64", "uint64"):
                tensor.ClearField(f"{kind}_data")
            tensor.raw_data = data
    return copy
