"""The log of edits, arranged for reading: a rewrite that happens once per layer shows once."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from graphopt.ir.log import Edit, NodeRecord
from graphopt.review import spelling

_FORMS = 3  # examples of one rule
_LINES = 6  # removed or added nodes of one example
_NAME = 16  # a longer name loses the start of its path


@dataclass
class Example:
    place: str
    count: int  # of the edits that removed and added the same operators
    removed: list[str]
    added: list[str]


@dataclass
class RuleDiff:
    rule: str
    count: int
    examples: list[Example]

    @property
    def unshown(self) -> int:
        return self.count - sum(example.count for example in self.examples)


def arrange(edits: Sequence[Edit], full: bool) -> dict[str, list[RuleDiff]]:
    """For each pass, its rules in the order in which they first fired."""
    passes: dict[str, dict[str, list[Edit]]] = {}
    for edit in edits:
        passes.setdefault(edit.pass_name, {}).setdefault(edit.rule, []).append(edit)
    choose = _every_edit if full else _commonest_forms
    return {
        name: [RuleDiff(rule, len(fired), choose(fired)) for rule, fired in rules.items()]
        for name, rules in passes.items()
    }


def _every_edit(edits: list[Edit]) -> list[Example]:
    return [
        Example(edit.node, 1, _lines(edit.removed, {}), _lines(edit.added, {})) for edit in edits
    ]


def _commonest_forms(edits: list[Edit]) -> list[Example]:
    forms: dict[Hashable, list[Edit]] = {}
    for edit in edits:
        operators = (tuple(node.op for node in nodes) for nodes in (edit.removed, edit.added))
        forms.setdefault(tuple(operators), []).append(edit)
    commonest = sorted(forms.values(), key=len, reverse=True)[:_FORMS]
    return [_abridged(alike[0], len(alike)) for alike in commonest]


def _abridged(edit: Edit, count: int) -> Example:
    sides = edit.removed, edit.added
    short = _short_names(
        name for nodes in sides for node in nodes[-_LINES:] for name in node.inputs + node.outputs
    )
    removed, added = (
        [f"({len(nodes) - _LINES} more nodes)"] * (len(nodes) > _LINES)
        + _lines(nodes[-_LINES:], short)
        for nodes in sides
    )
    return Example(edit.node, count, removed, added)


def _short_names(names: Iterable[str]) -> dict[str, str]:
    """Exporters put the telling part of a long name last. Distinct names stay distinct."""
    long = [name for name in dict.fromkeys(names) if len(name) > _NAME]
    short = {}
    for name in long:
        tails = (name[cut.end() :] for cut in reversed(list(re.finditer("/(?=.)", name))))
        distinct = (t for t in tails if sum(other.endswith(f"/{t}") for other in long) == 1)
        if tail := next(distinct, None):
            short[name] = f"…{tail}"
    return short


def _lines(nodes: Sequence[NodeRecord], short: dict[str, str]) -> list[str]:
    return [
        spelling.equation(
            [short.get(name, name) for name in node.outputs],
            spelling.operator(node.op, node.attrs),
            [short.get(name, name) for name in node.inputs],
        )
        for node in nodes
    ]
