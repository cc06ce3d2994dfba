"""The text forms of a model, which the extension of the file selects."""

import warnings
from pathlib import Path

from graphopt.errors import GraphoptError
from graphopt.ir.proto import ModelProto

_FORMATS = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
}


def text_format(path: Path) -> str | None:
    return _FORMATS.get(path.suffix.lower())


def parse_text(path: Path, form: str) -> ModelProto:
    from google.protobuf import json_format, message, text_format
    from onnx import parser, serialization

    errors = (parser.ParseError, json_format.Error, text_format.Error, message.Error)
    try:
        text = path.read_text("utf-8-sig")
        with warnings.catch_warnings(action="ignore"):
            return serialization.registry.get(form).deserialize_proto(text, ModelProto())
    except UnicodeDecodeError as error:
        raise GraphoptError("the text is not UTF-8") from error
    except (*errors, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        raise GraphoptError(f"truncated or invalid {form}: {detail[:400]}") from error


def print_text(proto: ModelProto, form: str) -> bytes:
    from onnx import serialization

    return bytes(serialization.registry.get(form).serialize_proto(proto))
