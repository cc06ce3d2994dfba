"""Starts the user's command with the hook in it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from graphopt.apps.hook import with_hook
from graphopt.errors import GraphoptError

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_WITNESS_CODE = """
import os, signal, sys
for number in sys.argv[1:]:
    signal.signal(int(number), lambda received, _: os.write(1, bytes([received])))
os.read(0, 1)
"""
_WITNESS_POLLS, _POLL_SECONDS = 10, 0.02


def start(
    command: Sequence[str], plan: dict[str, Any] | None, **how: Any
) -> subprocess.Popen[bytes]:
    """Without a plan, the command gets no hook."""
    if not command:
        raise GraphoptError("the command is empty")
    environment = None if plan is None else with_hook(os.environ, json.dumps(plan))
    try:
        return subprocess.Popen(command, env=environment, **how)
    except OSError as error:
        raise GraphoptError(f"can't start {command[0]!r}: {error.strerror}") from error


def run_in_front(command: Sequence[str], plan: dict[str, Any]) -> int:
    """With this process's streams and signals. The code is negative if a signal ended it."""
    numbers = [signal.Signals[name] for name in _PASSED_ON if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    with _witness(numbers) as witness:
        process = start(command, plan, close_fds=False)

        def pass_on(number: int, _frame: object) -> None:
            if witness is not None and not witness.has_seen(number):
                process.send_signal(number)

        before = {number: signal.signal(number, pass_on) for number in numbers}
        try:
            # A signal that one of numpy's threads takes would not interrupt a blocking wait.
            while (code := process.poll()) is None:
                time.sleep(_POLL_SECONDS)
            return code
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def _witness(numbers: Sequence[int]) -> Iterator["_Witness | None"]:
    """A signal to the whole group, such as Ctrl-C, must not reach the command a second time.

    No process can tell how a signal was addressed, so an idle one in the group reports to a pipe.
    """
    if os.name == "nt":  # where a console's signals always go to all
        yield None
        return
    command = [sys.executable, "-I", "-S", "-c", _WITNESS_CODE, *map(str, numbers)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        yield _Witness(process.stdout.fileno())


class _Witness:
    def __init__(self, pipe: int) -> None:
        os.set_blocking(pipe, False)
        self._pipe, self._seen = pipe, bytearray()

    def has_seen(self, number: int) -> bool:
        """The handler of another signal may call this in the midst of it."""
        for _ in range(_WITNESS_POLLS):
            with contextlib.suppress(BlockingIOError):
                self._seen.extend(os.read(self._pipe, 64))
            if number in self._seen:
                self._seen.remove(number)
                return True
            time.sleep(_POLL_SECONDS)
        return False


def stop_group(process: subprocess.Popen[bytes]) -> None:
    """Of a process that was started in a session of its own."""
    if os.name == "nt":
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def describe_end(code: int) -> str:
    if code >= 0:
        return f"ended with the exit code {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def end_like(code: int) -> None:
    """Ends this process as the command ended: with its exit code, or by its signal."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core dump stays
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)
