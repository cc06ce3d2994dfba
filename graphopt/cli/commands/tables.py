"""`graphopt tables`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphopt.cli.terminal import byte_size, console, print_warning, styled


def register(app: typer.Typer) -> None:
    tables = typer.Typer(no_args_is_help=True, help="Keep lookup tables outside their model.")
    tables.command()(split)
    app.add_typer(tables, name="tables")


def split(
    model: Annotated[Path, Argument(help="An ONNX file or a Paddle program.")],
    store: Annotated[
        str, Option(envvar="GRAPHOPT_STORE", help="A folder, or a URL such as redis://host:6379.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The file to write.")] = None,
    table: Annotated[list[str] | None, Option(metavar="NAME", help="Move this table.")] = None,
) -> None:
    """Move tables to a store, and write the rest as <stem>.dense.onnx for a TableSession.

    It moves the distributed tables and those named; if there are none, all over 1 MiB.
    """
    from graphopt import serving

    done = serving.split(model, store, output, table or ())
    for warning in done.warnings:
        print_warning(warning)
    out = console()
    out.print(styled(f"{model} -> {done.output} ({byte_size(done.size)})", "bold"))
    for each in done.tables:
        out.print(styled(f"  {each.name} {list(each.shape)} -> {done.store}"))
