"""`graphopt show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphopt.cli.lines import print_lines
from graphopt.cli.terminal import print_warning
from graphopt.errors import GraphoptError, guarded

_DEPTH = 2


def show(
    model: Annotated[Path, Argument(help="An ONNX file or a Paddle program.")],
    around: Annotated[
        str | None, Option(metavar="NAME", help="Show only what is near this node or value.")
    ] = None,
    depth: Annotated[int, Option(min=0, help="How many steps --around reaches.")] = _DEPTH,
    textconv: Annotated[
        bool, Option("--textconv", help="For git: read no other file, and never fail.")
    ] = False,
) -> None:
    """Print a model as stable text, one node a line."""
    from graphopt.review import listing, loading
    from graphopt.sources import diagnose

    if around is None and depth != _DEPTH:
        print_warning("--depth has no effect without --around")
    try:
        with guarded(model, lambda: diagnose(model)):
            subject = loading.load(model, external_data=not textconv)
            subject.infer_shapes()
            text = list(
                listing.whole(subject) if around is None else listing.around(subject, around, depth)
            )
    except GraphoptError as error:
        if not textconv:
            raise
        # git gives up the whole diff if this fails, and its copy of the file has a random name.
        text = [f"unreadable: {str(error).removeprefix(f'{model}: ')}"]
    print_lines(((line, "") for line in text), wrap=False)
