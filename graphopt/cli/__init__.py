"""The command: typer parses, rich renders, and the layers below do the work."""

import atexit
import gc
import os
import signal
import sys


def main() -> None:
    """Sets up the process first, so that Ctrl-C is quiet even while the rest is imported."""
    for name in ("SIGINT", "SIGTERM", "SIGBREAK" if os.name == "nt" else "SIGHUP"):
        number = signal.Signals[name]
        if signal.getsignal(number) != signal.SIG_IGN:
            # This unwinds, so temporary files go. The code is the one that a shell would report.
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It is closed. This takes its number too, which the next file opened would get.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)
    # A graph is many objects that all stay alive; looking for garbage often only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or Python frees them one by one as it exits

    from graphopt.cli.app import run

    run(sys.argv[1:])
