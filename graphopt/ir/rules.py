"""A rule is a plain function from a root node to what replaces its outputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value

# For the first output, for all outputs in order, or for any values; None if the rule doesn't apply.
Replacement = Value | Sequence[Value] | Mapping[Value, Value] | None
Rewrite = Callable[[Node, Builder], Replacement]


@dataclass(frozen=True)
class Rule:
    name: str
    ops: tuple[str, ...]  # the root operators; none means all
    rewrite: Rewrite
    since: int = 0  # the opset that its result needs
    if_faster: bool = False
    is_repair: bool = False  # for a node that a runtime would not take, whatever it costs


def rule(*ops: str, since: int = 0, if_faster: bool = False) -> Callable[[Rewrite], Rule]:
    """Make a rule for nodes of the operators `ops`, in models of opset `since` or later.

    With `if_faster`, what it returns is an offer, which is taken only if it saves time.
    """
    return lambda rewrite: Rule(rewrite.__name__, ops, rewrite, since, if_faster)


def rules_of(*modules: ModuleType) -> list[Rule]:
    """The rules of each module, in the order of their definition."""
    members: Iterable[object] = (item for module in modules for item in vars(module).values())
    return [item for item in members if isinstance(item, Rule)]


def names_of(rules: Iterable[Rule]) -> tuple[str, ...]:
    return tuple(each.name for each in rules)
