"""Makes pass_diff.svg from what the command prints on a terminal of 80 columns."""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

DOCS = Path(__file__).resolve().parent
ARGUMENTS = "optimize sample_models/convnet.onnx --dry-run --diff"
COLUMNS = 80

environment = os.environ | {"FORCE_COLOR": "1", "COLUMNS": str(COLUMNS), "TERM": "xterm"}
environment.pop("NO_COLOR", None)
printed = subprocess.run(
    [sys.executable, "-X", "utf8", "-m", "graphopt", *ARGUMENTS.split()],
    cwd=DOCS.parent,
    env=environment,
    stdout=subprocess.PIPE,
    encoding="utf-8",
    check=True,
).stdout
screen = Console(file=io.StringIO(), record=True, width=COLUMNS)
screen.print(Text(f"$ graphopt {ARGUMENTS}"), Text.from_ansi(printed.rstrip()), sep="\n")
screen.save_svg(str(DOCS / "pass_diff.svg"), title="graphopt")
