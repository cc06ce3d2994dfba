"""`graphopt verify`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphopt.cli import flags
from graphopt.cli.terminal import FINDING, console, print_warning, styled
from graphopt.job import verifying
from graphopt.options import Options


def verify(
    a: Annotated[Path, Argument(help="The original.")],
    b: Annotated[Path, Argument(help="The model that should compute the same.")],
    internal: Annotated[
        bool, Option("--internal", help="Compare interior values of the same name too.")
    ] = False,
    inputs: flags.Inputs = None,
    require_verified: Annotated[
        bool, Option("--require-verified", help="Exit 1 if the models can't be compared.")
    ] = False,
    verify_timeout: flags.VerifyTimeout = None,
    custom_ops: flags.CustomOps = None,
    ignore_padding: Annotated[
        str | None, Option(metavar="MASK", help="Leave out the rows where this input is 0.")
    ] = None,
) -> None:
    """Run two models and compare them. Exit 1 on a mismatch."""
    result = verifying.verify(
        a,
        b,
        internal=internal,
        inputs=inputs or (),
        timeout=verify_timeout,
        custom_ops=custom_ops or (),
        ignore_padding=ignore_padding,
    )
    headline, *details = result.describe()
    console().print(styled(headline, "bold"))
    for line in details:
        console().print(styled(f"  {line}"))
    if a.samefile(b):
        print_warning(f"{a} and {b} are one file, which was compared with itself")
    if result.status == "unverified":
        print_warning(f"{b} was not compared with {a}")
    if verifying.objection(Options(require_verified=require_verified), result):
        raise typer.Exit(FINDING)
