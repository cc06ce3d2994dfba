"""What the worker is asked, and how it says that it can't give a verdict of `verified`."""

from dataclasses import dataclass

from graphopt.options import Options
from graphopt.verification.given import Given
from graphopt.verification.packing import Packed

CANDIDATE = "the result"  # what the worker announces once the original has run


@dataclass(frozen=True)
class Task:
    original: Packed
    options: Options  # without `inputs` and `expect`, which are loaded as `given`
    given: list[Given]
    internal: bool  # whether interior values are compared too
    memory: int  # the bytes that the worker may take
    crashed: frozenset[str] = frozenset()  # the trials that ended an earlier worker


class Mismatch(Exception):
    """The candidate differs from the original."""


class CannotVerify(Exception):
    """The models could not be run, or not be compared."""
