"""What enters a program and what leaves it."""

from dataclasses import dataclass

from graphopt.errors import GraphoptError
from graphopt.paddle.program import DENSE, GRADIENT, Program


@dataclass(frozen=True)
class Interface:
    feeds: list[str]
    parameters: list[str]  # those whose stored numbers are used
    state: list[str]  # the parameters that the program changes
    fetches: list[str]
    guessed: bool  # the program names no fetches


def find_interface(program: Program) -> Interface:
    """A program saved for training has no feed or fetch operators, so its data flow decides."""
    entering = [program.variables.get(name) for name in _read_before_written(program)]
    tensors = [each for each in entering if each is not None and each.kind == DENSE]
    fed = _columns(program, "feed", "Out")
    for name in fed:
        if name not in program.variables or not name:
            raise GraphoptError(f"the feed {name!r} is not declared")
    parameters = [each.name for each in tensors if each.persistable and each.name not in fed]
    written = {name for operator in program.main.walk() for name in operator.writes()}
    state = [name for name in parameters if name in written]
    feeds = fed or [each.name for each in tensors if not (each.persistable or each.name in written)]
    fetches = _columns(program, "fetch", "X")
    return Interface(feeds, parameters, state, fetches or _results(program, state), not fetches)


def _columns(program: Program, kind: str, slot: str) -> list[str]:
    operators = [operator for operator in program.main.operators if operator.type == kind]
    operators.sort(key=lambda operator: operator.attrs["col"])
    return list(dict.fromkeys((each.inputs | each.outputs)[slot][0] for each in operators))


def _read_before_written(program: Program) -> list[str]:
    """A write in a block may not happen, so the earlier value counts as read."""
    written: set[str] = set()
    found: dict[str, None] = {}
    for operator in program.main.operators:
        names = operator.all_reads()
        names += [name for block in operator.blocks for name in block.outer_writes()]
        found |= {name: None for name in names if name not in written}
        written.update(operator.writes())
    return list(found)


def _results(program: Program, state: list[str]) -> list[str]:
    """The losses, which are where gradients start; without any, all that nothing reads."""
    operators = program.main.operators
    seeds = [name for each in operators if not each.reads() for name in each.writes()]
    losses = [name.removesuffix(GRADIENT) for name in seeds if name.endswith(GRADIENT)]
    unread: dict[str, None] = {}
    for operator in operators:
        for name in operator.all_reads():
            unread.pop(name, None)
        unread |= dict.fromkeys(operator.all_writes())
    return [name for name in dict.fromkeys(losses or unread) if name not in state]
