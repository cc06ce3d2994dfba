"""Puts the commands together, and turns their errors into exit codes."""

import io
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from graphopt import __version__
from graphopt.cli import commands, settings
from graphopt.cli.terminal import BAD_INPUT, discard_output, print_error, print_plain
from graphopt.errors import GraphoptError, unforeseen


def _print_version(wanted: bool) -> None:
    if wanted:
        print_plain(f"graphopt {__version__}\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Optimize ONNX and PaddlePaddle models, and verify the result."""


def build_app(command: str = "") -> typer.Typer:
    """Given the name of a command, with that one alone: the others would slow its start."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [command] if command in names else names:
        found = getattr(import_module(f"{commands.__name__}.{name}"), name)
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name)
        else:
            app.command()(found)
    return app


def run(arguments: Sequence[str]) -> None:
    """Always ends in SystemExit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _dispatch(arguments)
    except GraphoptError as error:
        print_error(str(error))
        sys.exit(BAD_INPUT)
    except Exception as error:
        print_error(str(error) if isinstance(error, OSError) else unforeseen(error))
        sys.exit(BAD_INPUT)


def _dispatch(arguments: Sequence[str]) -> None:
    command, *rest = arguments or ["--help"]
    chosen = {command: settings.defaults(command, rest)}
    try:
        build_app(command)(arguments, prog_name="graphopt", default_map=chosen)
    finally:
        try:
            sys.stdout.flush()
        except OSError as error:
            discard_output(sys.stdout)
            if not isinstance(error, BrokenPipeError):
                raise GraphoptError(f"can't write to stdout: {error.strerror}") from error
