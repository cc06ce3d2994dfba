"""What the child process is asked, and how it says that it can't give a verdict of `verified`."""

from dataclasses import dataclass

from graphopt.data.dataset import InputSet, Shapes
from graphopt.io.packing import Packed
from graphopt.runtimes import Openable, Refused
from graphopt.verification.policy import Policy

CANDIDATE = "the result"  # what the child announces once the original has run


@dataclass
class Task:
    file: Openable  # of the original
    original: Packed  # as graphopt reads that file
    policy: Policy  # for the candidate at hand
    given: list[InputSet]  # the user's first sets; the others come one by one
    largest: Shapes  # of the largest of all the user's sets
    memory: int  # the bytes that the child may take for made-up inputs
    crashed: frozenset[str] = frozenset()  # the announced activities that ended an earlier child


class Mismatch(Exception):
    """The candidate differs from the original."""


class CannotVerify(Exception):
    """The models could not be run, or not be compared."""


def verdict_on(refusal: Refused, what: str) -> Exception:
    return (CannotVerify if refusal.out_of_resources else Mismatch)(f"{what}: {refusal}")
