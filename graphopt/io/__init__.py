"""Model files <-> graphs."""

from graphopt.io.atomic import replace_file
from graphopt.io.paddle import is_paddle
from graphopt.io.reading import Source, name_of, read_model, stored_size
from graphopt.io.writing import StagedModel, stage_model, write_model

__all__ = [
    "Source",
    "StagedModel",
    "is_paddle",
    "name_of",
    "read_model",
    "replace_file",
    "stage_model",
    "stored_size",
    "write_model",
]
