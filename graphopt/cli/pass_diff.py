"""What each pass removed and added, under the name of the rule."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from graphopt.cli.lines import ADDED, REMOVED, Line, counted, print_lines
from graphopt.ir.log import Edit

if TYPE_CHECKING:
    from graphopt.review.edits import RuleDiff


def print_pass_diff(edits: Sequence[Edit], full: bool) -> None:
    from graphopt.review.edits import arrange

    for name, rules in arrange(edits, full).items():
        heading = f"{name}: {counted(sum(rule.count for rule in rules), 'edit')}", "bold"
        print_lines([heading, *(line for rule in rules for line in _rule_lines(rule)), ("", "")])


def _rule_lines(rule: "RuleDiff") -> Iterator[Line]:
    for example in rule.examples:
        times = f", {example.count:,} times, first" if example.count > 1 else ""
        yield f"  {rule.rule}{times} at {example.place}", "cyan"
        yield from ((f"-   {text}", REMOVED) for text in example.removed)
        yield from ((f"+   {text}", ADDED) for text in example.added)
    if rule.unshown:
        yield f"  {rule.rule}, {rule.unshown:,} more in other forms (see --diff-full)", "dim"
