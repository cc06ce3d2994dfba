"""The flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphopt.cli.terminal import print_warning


def in_panel(title: str) -> Callable[..., Any]:
    """Makes the flags that `--help` shows under this title."""

    def option(help: str, metavar: str | None = None, *names: str, **limits: Any) -> Any:
        return Option(*names, help=help, metavar=metavar, rich_help_panel=title, **limits)

    return option


def written(help: str, *names: str, panel: str | None = None) -> Any:
    """A path to write. It stays a string, since a Path forgets a slash at its end."""
    return Option(*names, metavar="PATH", help=help, callback=_warn_if_odd, rich_help_panel=panel)


def _warn_if_odd(typed: str | None) -> str | None:
    """As after `-o=file`, `--report -`, a forgotten value, or a `~` that no shell expanded."""
    if typed and (typed[0] in "-=" or Path(typed).parts[:1] == ("~",)):
        print_warning(f"{typed!r} is taken as it stands, as a path in the current folder")
    return typed


Output = Annotated[str | None, written("The file to write, or a folder/.", "--output", "-o")]
Verify = Annotated[bool, Option(help="Run both models and compare them.")]
RequireVerified = Annotated[bool, Option(help="Write only a verified result.")]
VerifyTimeout = Annotated[float | None, Option(min=0, help="Seconds to verify.")]
Inputs = Annotated[
    list[Path] | None, Option(metavar="NPZ", help="Real inputs, or a folder of them.")
]
CustomOps = Annotated[
    list[Path] | None, Option(metavar="LIBRARY", help="Custom operators for onnxruntime to load.")
]
