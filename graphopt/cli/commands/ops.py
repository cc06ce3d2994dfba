"""`graphopt ops`."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from graphopt.cli.lines import Line, print_lines
from graphopt.errors import GraphoptError
from graphopt.ir.facts import Trait

if TYPE_CHECKING:
    from graphopt.review.operators import Operator

_LISTED = {
    Trait.ELEMENTWISE: "elementwise",
    Trait.IN_PLACE: "in-place",
    Trait.READS_ROWS: "reads-selected-rows",
    Trait.UPDATES_ROWS: "updates-selected-rows",
    Trait.DETERMINISTIC: "deterministic",
}


def ops(
    name: Annotated[str | None, Argument(help="An operator; without one, all.")] = None,
    opset: Annotated[int | None, Option(min=1, help="As in this opset, not the latest.")] = None,
) -> None:
    """Print what graphopt knows about operators."""
    from graphopt.review.operators import operators

    known = operators(opset)
    if name is None:
        print_lines((f"{op.name:<22} {' '.join(_facts(op, False))}", "") for op in known.values())
        return
    spellings = {
        s.casefold(): op for op in known.values() for s in (op.name.split(".")[-1], op.name)
    }
    if name.casefold() not in spellings:
        close = [spellings[s].name for s in get_close_matches(name.casefold(), spellings, 3)]
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        where = "" if opset is None else f" in opset {opset}"
        raise GraphoptError(f"there is no operator {name!r}{where}{hint}")
    print_lines(_description(spellings[name.casefold()]))


def _facts(op: "Operator", every_trait: bool) -> Iterator[str]:
    if op.base:
        yield "base"
    if op.composite:
        yield "only-composite" if op.only_composite else "composite"
    yield from (word for trait, word in _LISTED.items() if trait in op.traits)
    if any(argument.no_need_buffer for argument in op.arguments):
        yield "no-need-buffer"
    if every_trait:
        others = (trait.name or "" for trait in op.traits if trait not in _LISTED)
        yield from (name.lower().replace("_", "-") for name in others)
        yield from ["symbolic-shapes"] * op.own_shape_rule


def _description(op: "Operator") -> Iterator[Line]:
    yield f"{op.name}, since opset {op.since}", "bold"
    yield f"  {', '.join(_facts(op, True))}", ""
    width = max(len(argument.name) for argument in op.arguments)
    for argument in op.arguments:
        since = argument.mutable_since
        marks = {
            argument.form: True,
            "optional": argument.optional,
            "variadic": argument.variadic,
            "no-need-buffer": argument.no_need_buffer,
            f"mutable (input since {since})": since is not None,
        }
        held = ", ".join(mark for mark, holds in marks.items() if holds)
        yield f"  {argument.role:<9}  {argument.name:<{width}}  {held}", ""
