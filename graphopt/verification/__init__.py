"""Runs a model and its optimized form on the same inputs, and compares what they compute."""

from graphopt.verification.result import Verification
from graphopt.verification.verifier import Verifier

__all__ = ["Verification", "Verifier"]
