"""Model files <-> graphs."""

from graphopt.io.paddle import is_paddle
from graphopt.io.reading import Source, read_model, stored_size
from graphopt.io.writing import StagedModel, replace_file, stage_model, write_model

__all__ = [
    "Source",
    "StagedModel",
    "is_paddle",
    "read_model",
    "replace_file",
    "stage_model",
    "stored_size",
    "write_model",
]
