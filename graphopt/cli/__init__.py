"""The command: typer parses, rich renders, and the layers below do the work."""

import gc
import signal
import sys


def main() -> None:
    """Sets up the process first, so that Ctrl-C is quiet even while the rest is imported."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            # This unwinds, so temporary files go. The code is the one that a shell would report.
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    # A graph is many objects that all stay alive; looking for garbage often only costs time.
    gc.set_threshold(100_000)

    from graphopt.cli.app import run

    run(sys.argv[1:])
