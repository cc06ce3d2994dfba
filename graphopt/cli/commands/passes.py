"""`graphopt passes`."""

from typing import Annotated

import typer
from rich.table import Table

from graphopt.cli.terminal import console, styled
from graphopt.pipeline.stages import all_passes


def passes(
    rules: Annotated[bool, typer.Option("--rules", help="List each pass's rules too.")] = False,
) -> None:
    """List the passes, in the order in which they run."""
    table = Table(box=None, show_header=False, pad_edge=False)
    for each in all_passes():
        table.add_row(styled(each.name, "bold"), styled(each.summary))
        if rules and each.rules:
            table.add_row("", styled(", ".join(each.rules), "dim"))
    console().print(table, soft_wrap=False)
