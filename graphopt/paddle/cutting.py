"""Cuts a program down to what some of its variables need, and finds a cut that avoids operators."""

import re
import shlex
from collections.abc import Callable, Sequence

from graphopt.paddle.program import DENSE, Operator, Program


def computed(program: Program) -> set[str]:
    return {name for operator in program.main.operators for name in operator.all_writes()}


def variable_of(output: str) -> str:
    """Offsets come with their tensor."""
    return re.sub(r"\.lod\d+$", "", output)


def cut(program: Program, outputs: Sequence[str]) -> None:
    """These become the fetches. All feeds stay, and so do the changes to parameters.

    Nothing is cut from a training step, nor if a name is one that only the conversion gives.
    """
    fetches = list(dict.fromkeys(map(variable_of, outputs)))
    if not fetches or program.trains() or not computed(program).issuperset(fetches):
        return
    needed, kept = {*fetches, *(each.name for each in program.parameters())}, []
    for operator in reversed(program.main.operators):
        if operator.type == "feed" or not needed.isdisjoint(operator.all_writes()):
            needed.update(operator.all_reads())
            kept.append(operator)
    ends = [Operator("fetch", {"X": [name]}, {}, {"col": i}) for i, name in enumerate(fetches)]
    program.main.operators = [each for each in reversed(kept) if each.type != "fetch"] + ends


def advice(program: Program, is_refused: Callable[[Operator], bool]) -> str:
    """The end of an error: the last values that come from the feeds without such an operator."""
    feeds, varying, lost, edge = set[str](), set[str](), set[str](), list[str]()
    for operator in program.main.operators:
        reads = operator.all_reads()
        if operator.type == "feed":
            feeds.update(operator.writes())
        elif any(map(is_refused, operator.walk())) or not lost.isdisjoint(reads):
            lost.update(operator.all_writes())
            edge += reads
        elif operator.type == "fetch":
            edge += reads
        elif any(name in varying or name in feeds for name in reads):
            varying.update(operator.all_writes())
    tensors = {name for name, each in program.variables.items() if each.kind == DENSE}
    names = [n for n in dict.fromkeys(edge) if n in varying and n in tensors and n not in lost]
    if not names or program.trains():
        return ""
    flags = " ".join(f"--outputs {shlex.quote(name)}" for name in names)
    return f"; to convert what comes before, add {flags}"
