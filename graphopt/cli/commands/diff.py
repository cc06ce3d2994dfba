"""`graphopt diff`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from graphopt.cli.lines import ADDED, REMOVED, Line, print_lines
from graphopt.cli.terminal import FINDING

if TYPE_CHECKING:
    from graphopt.review import Change

_HEADINGS = {"opset": "opsets", "node": "nodes", "weight": "weights"}


def diff(
    a: Annotated[Path, Argument(help="The model before.")],
    b: Annotated[Path, Argument(help="The model after.")],
) -> None:
    """Compare two models by structure; exit 1 if more than interior names differ."""
    from graphopt import review

    changes = review.diff(a, b)
    if not changes:
        print_lines([("no differences", "")])
        return
    for kind, group in groupby(changes, lambda change: change.kind):
        print_lines(_section(_HEADINGS.get(kind, kind), list(group)))
    raise typer.Exit(FINDING)


def _section(heading: str, changes: Sequence["Change"]) -> Iterator[Line]:
    verbs = Counter(
        "added" if each.before is None else "removed" if each.after is None else "changed"
        for each in changes
    )
    yield f"{heading}: {', '.join(f'{n:,} {verb}' for verb, n in sorted(verbs.items()))}", "bold"
    for change in changes:
        if change.before == change.after:
            yield f"~ {change.before}", "yellow"
        else:
            sides = ("-", change.before, REMOVED), ("+", change.after, ADDED)
            yield from ((f"{sign} {text}", style) for sign, text, style in sides if text)
        if change.detail:
            yield f"    {change.detail}", "dim"
