"""A model to be verified, as a file and as a graph."""

from typing import NamedTuple

from graphopt.ir.graph import Model
from graphopt.runtimes import Openable


class Subject(NamedTuple):
    file: Openable  # for the runtime to open by itself
    model: Model  # as graphopt reads it, to look inside
