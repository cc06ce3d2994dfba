"""`graphopt run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from graphopt.cli.terminal import print_warning


def run(
    folder: Annotated[Path, Argument(help="What `optimize` made of a recording.")],
    command: Annotated[list[str], Argument(help="After --, the program and its arguments.")],
) -> None:
    """Run a Python program with each recorded model replaced by its result."""
    from graphopt.apps import processes, running

    code, met_a_model = running.run_with_results(folder, command)
    if not met_a_model:
        print_warning(f"the command opened none of the results in {folder}")
    processes.end_like(code)
