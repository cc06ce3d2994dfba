"""`graphopt tables`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphopt.cli import flags
from graphopt.cli.lines import print_lines
from graphopt.cli.summary import verification_lines, warn_if_unverified
from graphopt.cli.terminal import FINDING, byte_size, console, print_warning, styled
from graphopt.options import Options

tables = typer.Typer(no_args_is_help=True, help="Keep lookup tables outside their model.")


@tables.command()
def split(
    model: Annotated[Path, Argument(help="An ONNX file or a Paddle program.")],
    store: Annotated[
        str, Option(envvar="GRAPHOPT_STORE", help="A folder, or a URL such as redis://host:6379.")
    ],
    output: flags.Output = None,
    table: Annotated[list[str] | None, Option(metavar="NAME", help="Move this table.")] = None,
    verify: flags.Verify = True,
    require_verified: flags.RequireVerified = False,
    verify_timeout: flags.VerifyTimeout = None,
    inputs: flags.Inputs = None,
) -> None:
    """Move tables to a store, and write the rest as <stem>.dense.onnx for a TableSession.

    It moves the distributed tables and those named; if there are none, all over 1 MiB.
    """
    from graphopt import serving

    options = Options(
        verify=verify,
        require_verified=require_verified,
        verify_timeout=verify_timeout,
        inputs=inputs or (),
    )
    done = serving.split(model, store, output, table or (), options)
    for warning in done.warnings:
        print_warning(warning)
    out = console()
    result = f"-> {done.output} ({byte_size(done.size)})" if done.output else "(nothing written)"
    out.print(styled(f"{model} {result}", "bold"))
    for each in done.tables:
        out.print(styled(f"  {each.name} {list(each.shape)} -> {done.store}"))
    print_lines(verification_lines(done.verification))
    warn_if_unverified(str(model), done.verification)
    if done.output is None:
        raise typer.Exit(FINDING)
