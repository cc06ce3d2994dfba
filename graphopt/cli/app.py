"""Puts the commands together, and turns their errors into exit codes."""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from graphopt import __version__
from graphopt.cli import commands
from graphopt.cli.terminal import BAD_INPUT, print_error
from graphopt.errors import GraphoptError


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"graphopt {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Optimize ONNX and PaddlePaddle models, and verify the result."""


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    try:
        build_app()(prog_name="graphopt")
    except GraphoptError as error:
        print_error(str(error))
        sys.exit(BAD_INPUT)
