"""Which passes there are, and in what order they run."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from graphopt.errors import GraphoptError, about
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
    passes = {each.name: each for each in BUILT_IN}
    for point in sorted(entry_points(group="graphopt.passes"), key=lambda point: point.name):
        with about(f"the entry point {point.name} = {point.value}"):
            added = _load(point)
            if passes.setdefault(added.name, added) is not added:
                raise GraphoptError(f"there already is a pass {added.name!r}")
    return tuple(passes.values())


def selected_passes(options: Options) -> list[Pass]:
    known = {each.name: each for each in all_passes()}
    for name in (*(options.passes or ()), *options.skip):
        if name not in known:
            raise GraphoptError(f"there is no pass {name!r}; the passes are {', '.join(known)}")
    wanted: Iterable[str] = known if options.passes is None else options.passes
    return [each for name, each in known.items() if name in wanted and name not in options.skip]


def _load(point: EntryPoint) -> Pass:
    """An entry point names a Pass, a rule, or a module of rules."""
    try:
        loaded = point.load()
    except Exception as error:  # it runs another package's code
        raise GraphoptError(f"can't be loaded: {type(error).__name__}: {error}") from error
    if isinstance(loaded, Pass):
        return loaded
    rules = rules_of(loaded) if isinstance(loaded, ModuleType) else [loaded]
    if not rules or not isinstance(rules[0], Rule):
        raise GraphoptError("it must name a Pass, a rule, or a module of rules")
    summary = f"Installed rules: {', '.join(rule.name for rule in rules)}"
    return Pass(point.name, summary, lambda rewriter, _options: rewriter.apply(rules))
