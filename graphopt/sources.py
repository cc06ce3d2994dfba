"""What a user may give as a model: an ONNX file, a Paddle program, or a message."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from graphopt.errors import GraphoptError, about, guarded
from graphopt.io import read_onnx
from graphopt.io.packing import openable, pack
from graphopt.io.validity import complaint, without_weights
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto
from graphopt.options import StrPath
from graphopt.paddle import is_paddle, paddle_size, read_paddle
from graphopt.runtimes import Openable

Source = StrPath | ModelProto


def name_of(source: Source) -> str:
    """How messages name a source. This refuses what is none."""
    if isinstance(source, ModelProto):
        return "the model"
    if not isinstance(source, str | os.PathLike):
        raise GraphoptError(f"give a path or an onnx.ModelProto, not {type(source).__name__}")
    return str(Path(source))


def path_of(source: Source) -> Path | None:
    return None if isinstance(source, ModelProto) else Path(source)


def read_model(source: Source, outputs: Sequence[str] = ()) -> Model:
    """Raises GraphoptError, with the file and the cause. Shapes are not inferred yet.

    Of a Paddle program, only what leads to `outputs` has to be supported.
    """
    if isinstance(source, ModelProto):
        return read_onnx(source)
    path = Path(name_of(source))
    with about(path):
        return read_paddle(path, outputs) if is_paddle(path) else read_onnx(path)


def stored_size(source: Source, model: Model) -> int:
    """The bytes of the model that was read from `source`, with its weight files."""
    if isinstance(source, ModelProto):
        return source.ByteSize()
    if model.from_paddle:
        return paddle_size(Path(source), model)
    return sum(path.stat().st_size for path in {Path(source).resolve(), *model.weight_files})


def diagnose(source: Source) -> str | None:
    """After an unforeseen exception: the fault of the model that explains it, if there is one."""
    try:
        said = complaint(without_weights(read_model(source)))
    except Exception:  # most likely the same one again
        return None
    return said and f"invalid model: {said}"


def as_deployed(source: Source, model: Model) -> Openable:
    """What a runtime is to open. For a Paddle program that is `model`, converted."""
    if model.from_paddle:
        return pack(model).openable
    return openable(source if isinstance(source, ModelProto) else Path(source))


def about_model(source: Source) -> AbstractContextManager[None]:
    """Names it in any error, also one that was not foreseen."""
    return guarded(name_of(source), lambda: diagnose(source))
