"""The ordered passes, and `optimize`."""

from graphopt.pipeline.job import Result, optimize
from graphopt.pipeline.report import Report

__all__ = ["Report", "Result", "optimize"]
