"""`graphopt record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from graphopt.cli.terminal import console, duration, print_warning, styled


def record(
    folder: Annotated[Path, Argument(help="Where the recording goes.")],
    command: Annotated[list[str], Argument(help="After --, the program and its arguments.")],
) -> None:
    """Run a Python program, and keep a sample of what it gives its models in onnxruntime."""
    from graphopt.apps import processes, recorder

    done = recorder.record(folder, command)
    for warning in done.warnings:
        print_warning(warning)
    out = console(stderr=True)  # stdout is the program's
    out.print(styled(f"recorded in {folder}", "bold"))
    for model in done.recording.models:
        spent = f"{duration(model.seconds)}, {model.share:.0%} of the time"
        kept = f"kept {sum(map(len, model.runs))} of {model.calls} calls"
        if model.state:
            kept += f", in {len(model.runs)} {'run' if len(model.runs) == 1 else 'runs'} with state"
        out.print(styled(f"  {model.name}: {spent}; {kept}"))
    processes.end_like(done.code)
