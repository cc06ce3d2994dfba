"""ONNX files <-> graphs."""

from graphopt.io.atomic import replace_file
from graphopt.io.reading import read_onnx
from graphopt.io.writing import StagedModel, stage_model, write_model

__all__ = ["StagedModel", "read_onnx", "replace_file", "stage_model", "write_model"]
