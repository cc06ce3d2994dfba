"""`graphopt inspect`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphopt.cli.lines import Line, counted, print_json, print_lines
from graphopt.cli.terminal import byte_size

Facts = dict[str, Any]

_COLUMNS = 3
_NAMES = 3  # of a table's ids or outputs


def inspect(
    model: Annotated[Path, Argument(help="An ONNX file or a Paddle program.")],
    json: Annotated[bool, Option("--json", help="Print it all as JSON.")] = False,
) -> None:
    """Describe a model: interface, operators, weights, formats, tables, conditionals."""
    from graphopt.review.overview import overview

    facts = overview(model)
    if json:
        print_json(facts)
    else:
        print_lines(_lines(model, facts))


def _lines(model: Path, facts: Facts) -> Iterator[Line]:
    opsets = ", ".join(f"{name} {version}" for name, version in facts["opsets"].items())
    yield str(model), "bold"
    yield f"  {byte_size(facts['bytes'])}, IR version {facts['ir_version']}, opsets {opsets}", ""
    weights = facts["weights"]
    sections = {
        "inputs": map(_port, facts["inputs"]),
        "outputs": map(_port, facts["outputs"]),
        f"operators ({counted(facts['nodes'], 'node')})": _tally(facts["operators"].items()),
        f"multiply-adds ({facts['multiply_adds']['total']:,})": _work(facts["multiply_adds"]),
        f"largest weights (of {weights['count']:,}, {byte_size(weights['bytes'])} in all)": (
            f"{byte_size(w['bytes']):>9}  {w['name']}: {w['type']}" for w in weights["largest"]
        ),
        "formats": _formats(facts),
        "variables": map(_variable, facts["variables"]),
        "tables": (line for table in facts["tables"] for line in _table(table)),
        "conditionals": (line for each in facts["conditionals"] for line in _conditional(each)),
    }
    for heading, content in sections.items():
        if body := [(f"  {text}", "") for text in content]:
            yield heading, "bold"
            yield from body


def _port(port: Facts) -> str:
    return f"{port['name']}: {port['type']}{', optional' if port.get('optional') else ''}"


def _tally(counts: Iterable[tuple[str, int]]) -> list[str]:
    cells = [f"{count:>6,} {name:<18}" for name, count in counts]
    rows = (cells[start : start + _COLUMNS] for start in range(0, len(cells), _COLUMNS))
    return [" ".join(row).rstrip() for row in rows]


def _work(work: Facts) -> Iterator[str]:
    yield from (f"{count:>18,} {op}" for op, count in work["operators"].items())
    if work["operators"] and work["assumed_shapes"]:
        shapes = [f"{name}{shape}" for name, shape in work["assumed_shapes"].items()]
        yield f"with open sizes taken as {_some(shapes)}"


def _formats(facts: Facts) -> Iterator[str]:
    """How many values have each, and by name those of the interface and of the variables."""
    formats = {
        each["name"]: each["current"]
        + ("" if each["original"] == each["current"] else f" (was {each['original']})")
        for each in facts["formats"]
    }
    yield from _tally(Counter(formats.values()).most_common())
    named = (each["name"] for key in ("inputs", "outputs", "variables") for each in facts[key])
    yield from (f"{name}: {formats[name]}" for name in dict.fromkeys(named) if name in formats)


def _variable(variable: Facts) -> str:
    updater = f", updated by {variable['optimizer']}" if variable["optimizer"] else ""
    slots = f" with {', '.join(variable['accumulators'])}" if variable["accumulators"] else ""
    return f"{variable['name']}: {variable['type']}{updater}{slots}"


def _table(table: Facts) -> Iterator[str]:
    yield table["name"] + (" (distributed)" if table["distributed"] else "")
    yield f"  ids: {_some(table['ids'])}"
    yield f"  outputs: {_some(table['outputs'])}"


def _conditional(conditional: Facts) -> Iterator[str]:
    yield conditional["node"]
    yield f"  {conditional['reason']}"
    if conditional["pin"]:
        yield f"  removed by {conditional['pin']}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES:,} more" if len(names) > _NAMES else ""
    return ", ".join(names[:_NAMES]) + more
