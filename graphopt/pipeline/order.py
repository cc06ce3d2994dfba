"""Which passes there are, and in what order they run."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.ir.rules import Rule, rules_of
from graphopt.options import Options
from graphopt.passes import (
    Pass,
    fuse,
    lookup_tables,
    lower_cond,
    momentum_inputs,
    simplify,
    variable_format,
)

BUILT_IN = (
    simplify.PASS,
    variable_format.PASS,
    momentum_inputs.PASS,
    lookup_tables.PASS,
    lower_cond.PASS,
    fuse.PASS,
)


@cache
def all_passes() -> tuple[Pass, ...]:
    """The built-in passes, then one for each `graphopt.passes` entry point, by name."""
    plugins = sorted(entry_points(group="graphopt.passes"), key=lambda point: point.name)
    return (*BUILT_IN, *(_as_pass(point.name, point.load()) for point in plugins))


def selected_passes(options: Options) -> list[Pass]:
    known = {each.name: each for each in all_passes()}
    for name in (*(options.passes or ()), *options.skip):
        if name not in known:
            raise GraphoptError(f"there is no pass {name!r}; the passes are {', '.join(known)}")
    wanted: Iterable[str] = known if options.passes is None else options.passes
    return [each for name, each in known.items() if name in wanted and name not in options.skip]


def _as_pass(name: str, loaded: Any) -> Pass:
    """An entry point names a Pass, a rule, or a module of rules."""
    if isinstance(loaded, Pass):
        return loaded
    rules = [loaded] if isinstance(loaded, Rule) else rules_of(loaded)
    summary = f"Installed rules: {', '.join(rule.name for rule in rules)}"
    return Pass(name, summary, lambda rewriter, _options: rewriter.apply(rules))
