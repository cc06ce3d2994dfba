"""`graphopt check`."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from graphopt.cli import flags, settings
from graphopt.cli.lines import Line, counted, print_json, print_lines
from graphopt.cli.pins import parse_names
from graphopt.cli.terminal import (
    BAD_INPUT,
    FINDING,
    ProgressBar,
    print_error,
    print_plain,
    print_warning,
    printable,
)
from graphopt.errors import GraphoptError

if TYPE_CHECKING:
    from graphopt.review import Finding

Texts = list[str] | None

_STYLES = {"error": "red", "warning": "yellow"}


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


def check(
    files: Annotated[list[Path], Argument(help="ONNX files or Paddle programs.")],
    format: Annotated[OutputFormat, Option(help="How to print the findings.")] = OutputFormat.TEXT,
    strict: Annotated[bool, Option(help="Exit 1 on warnings too.")] = False,
    ignore: Annotated[Texts, Option(metavar="CODE", help="Leave this code out.")] = None,
    max_size: Annotated[str | None, Option(metavar="50MB", help="With its weights.")] = None,
    max_opset: Annotated[int | None, Option(min=1, help="The newest opset allowed.")] = None,
    forbid_op: Annotated[Texts, Option(metavar="OP", help="An operator to refuse.")] = None,
    optimized: Annotated[bool, Option(help="Fail if optimize would change it.")] = False,
    runtime: Annotated[bool, Option(help="Load each model in its runtime.")] = True,
    target: Annotated[str | None, Option(help="Find the nodes that this runtime lacks.")] = None,
    custom_ops: flags.CustomOps = None,
) -> None:
    """Find what is wrong with models; exit 1 on an error."""
    from graphopt.review.checking import Checker

    checker = Checker(
        max_size=max_size,
        max_opset=max_opset,
        forbid_ops=parse_names(forbid_op or ()),
        ignore=parse_names(ignore or ()),
        runtime=runtime,
        target=target,
        optimized=optimized,
        custom_ops=custom_ops or (),
        optimize_options=settings.shaping_options() if optimized else {},
    )
    findings: list[Finding] = []
    bar, unreadable = ProgressBar(len(files)), 0
    for file in files:
        try:
            with bar.working_on(file.name):
                findings += checker.run(file)
        except GraphoptError as error:
            print_error(str(error))
            unreadable += 1
    for doubt in checker.doubts():
        print_warning(doubt)
    if format == OutputFormat.JSON:
        print_json([finding.to_json() for finding in findings])
    elif format == OutputFormat.GITHUB:
        print_plain("".join(map(_annotation, findings)))
    else:
        print_lines(_text(findings, len(files) - unreadable))
    failed = any(strict or finding.severity == "error" for finding in findings)
    raise typer.Exit(BAD_INPUT if unreadable else FINDING if failed else 0)


def _text(findings: Sequence["Finding"], files: int) -> Iterator[Line]:
    for finding, following in zip(findings, [*findings[1:], None], strict=False):
        heading = f"{finding.file}: {finding.severity} {finding.code}"
        yield f"{heading}: {finding.message}", _STYLES[finding.severity]
        if following is None or following.code != finding.code:
            yield f"  {finding.advice}", "dim"
    counts = (counted(sum(f.severity == kind for f in findings), kind) for kind in _STYLES)
    if files:
        yield f"{counted(files, 'file')} checked: {', '.join(counts)}", "bold"


def _annotation(finding: "Finding") -> str:
    """A workflow command of GitHub Actions. No text can end it, or start another."""
    file = _escaped(finding.file or "").replace(":", "%3A").replace(",", "%2C")
    text = f"{_escaped(finding.message)}%0A{_escaped(finding.advice)}"
    return f"::{finding.severity} file={file},title={finding.code}::{text}\n"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
