"""`graphopt passes`."""

import typer
from rich.table import Table

from graphopt.cli.terminal import console, styled
from graphopt.pipeline.stages import all_passes


def register(app: typer.Typer) -> None:
    app.command()(passes)


def passes() -> None:
    """List the passes, in the order in which they run."""
    table = Table(box=None, show_header=False, pad_edge=False)
    for each in all_passes():
        table.add_row(styled(each.name, "bold"), styled(each.summary))
    console().print(table, soft_wrap=False)
