"""One run of `optimize`: the plan of its paths, each model's trip, and the report."""

from graphopt.job.api import Result, optimize
from graphopt.job.report import Report

__all__ = ["Report", "Result", "optimize"]
