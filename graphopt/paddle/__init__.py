"""Imports PaddlePaddle programs, without Paddle."""

from collections.abc import Sequence
from pathlib import Path

from graphopt.ir.graph import Model
from graphopt.paddle import files

__all__ = ["is_paddle", "paddle_size", "read_paddle"]


def is_paddle(path: Path) -> bool:
    """Paddle's parameter files count too, so that they get an error that says what to give."""
    return path.is_dir() or files.is_program(path) or files.holds_parameters(path)


def read_paddle(path: Path, outputs: Sequence[str] = ()) -> Model:
    """With `outputs`, the operators that they don't need may be left out."""
    from graphopt.paddle.conversion import convert_file

    return convert_file(files.program_file(path), outputs)


def paddle_size(path: Path, model: Model) -> int:
    """The bytes of the program at `path`, with the parameter files that `model` was read from."""
    tensors = (value.tensor or value.default for value in model.graph.initializers)
    stored = {tensor.span.path for tensor in tensors if tensor and tensor.span}
    return sum(file.stat().st_size for file in (files.program_file(path), *stored))
