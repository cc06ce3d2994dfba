"""Runs a model and its optimized form on the same inputs, and compares what they compute.

`verifier` does the work. It is imported where it is used, since a run may do without it.
"""

from graphopt.verification.policy import Policy
from graphopt.verification.result import Verification
from graphopt.verification.speed import Speed
from graphopt.verification.subject import Subject

__all__ = ["Policy", "Speed", "Subject", "Verification"]
