"""Looking at models: their text, what changed between two, and what is wrong with one."""

from graphopt.review.checking import check
from graphopt.review.comparison import Change, diff
from graphopt.review.findings import Finding

__all__ = ["Change", "Finding", "check", "diff"]
