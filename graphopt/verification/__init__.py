"""Runs a model and its optimized form on the same inputs, and compares what they compute."""

from graphopt.verification.policy import Policy
from graphopt.verification.result import Verification
from graphopt.verification.verifier import Subject, Verifier

__all__ = ["Policy", "Subject", "Verification", "Verifier"]
