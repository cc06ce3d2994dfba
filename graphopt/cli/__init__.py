"""The command: typer parses, rich renders, and the layers below do the work."""

from graphopt.cli.app import main

__all__ = ["main"]
