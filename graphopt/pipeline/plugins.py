"""The passes that installed packages add."""

from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from graphopt.errors import GraphoptError, about
from graphopt.ir.rules import Rule, names_of, rules_of
from graphopt.passes import Pass


def with_installed(built_in: Iterable[Pass]) -> tuple[Pass, ...]:
    """The built-in passes, then one for each `graphopt.passes` entry point, by name."""
    passes = {each.name: each for each in built_in}
    for point in sorted(entry_points(group="graphopt.passes"), key=lambda point: point.name):
        with about(f"the entry point {point.name} = {point.value}"):
            added = _load(point)
            if passes.setdefault(added.name, added) is not added:
                raise GraphoptError(f"there already is a pass {added.name!r}")
    return tuple(passes.values())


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
    summary = f"Installed rules: {', '.join(names_of(rules))}"
    return Pass(
        point.name, summary, lambda rewriter, _options: rewriter.apply(rules), rules=names_of(rules)
    )
