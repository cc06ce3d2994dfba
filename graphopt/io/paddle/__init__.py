"""Imports PaddlePaddle programs, without Paddle."""

from pathlib import Path

from graphopt.io.paddle import files
from graphopt.ir.graph import Model

__all__ = ["is_paddle", "read_paddle"]


def is_paddle(path: Path) -> bool:
    """Paddle's parameter files count too, so that they get an error that says what to give."""
    return path.is_dir() or files.is_program(path) or files.holds_parameters(path)


def read_paddle(path: Path) -> Model:
    from graphopt.io.paddle.conversion import convert_file

    return convert_file(files.program_file(path))
