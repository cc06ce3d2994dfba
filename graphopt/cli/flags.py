"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Verify = Annotated[bool, Option(help="Run both models and compare them.")]
RequireVerified = Annotated[bool, Option(help="Write only a verified result.")]
VerifyTimeout = Annotated[float, Option(min=0, help="Seconds to verify.")]
Inputs = Annotated[list[Path] | None, Option(metavar="NPZ", help="Verify on these inputs too.")]
