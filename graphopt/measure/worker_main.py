"""The far side of a `Worker`. It ends when its parent closes the pipe, or dies."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any, BinaryIO

from graphopt.errors import GraphoptError
from graphopt.runtimes.custom_ops import IN_THIS_PROCESS
from graphopt.runtimes.session import Refused, RunFailed

HOLD, CALL, DROP = range(3)  # requests
ANNOUNCEMENT, RESULT, ERROR, PULSE = range(4)  # replies

_PULSE_SECONDS = 0.25

_parent: BinaryIO | None = None
_speaking = threading.Lock()


class BrokeDown(RunFailed):
    """An unforeseen exception in the worker. It says nothing about the model."""


def announce(activity: str) -> None:
    """Say what runs next, so that a crash can be laid at its door."""
    _reply(ANNOUNCEMENT, activity)


def limit_memory(allowed: int | None) -> None:
    """In a worker, a vast allocation then fails at once, like any other refusal.

    None allows all the memory that the machine has.
    """
    if sys.platform == "linux" and _parent is not None:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        allowed = allowed or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        soft, hard = _limits_at_start()
        most = allowed if soft == resource.RLIM_INFINITY else min(allowed, soft)
        resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def peak_memory() -> int | None:
    """The most bytes that this process has held, where the system tells."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@cache
def _limits_at_start() -> tuple[int, int]:
    """The user's own, which no later limit may exceed."""
    import resource

    return resource.getrlimit(resource.RLIMIT_DATA)


def main() -> None:
    global _parent
    IN_THIS_PROCESS.extend(sys.argv[1:])
    _parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not get among the replies
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    threading.Thread(target=_beat, daemon=True).start()
    limit_memory(None)
    held: dict[int, tuple[int, object]] = {}  # each as a reply: the object, or why there is none
    while True:
        request, key, function, arguments = requests.get()
        if request == HOLD:
            held[key] = _outcome(function, *arguments)
        elif request == DROP:
            held.pop(key, None)
        elif key is None:
            _reply(*_outcome(function, *arguments))
        elif held[key][0] == ERROR:
            _reply(*held[key])
        else:
            _reply(*_outcome(function, held[key][1], *arguments))


def _outcome(function: Callable[..., object], *arguments: object) -> tuple[int, object]:
    try:
        return RESULT, function(*arguments)
    except (GraphoptError, RunFailed) as error:
        return ERROR, error
    except MemoryError:
        return ERROR, Refused("it needs too much memory", out_of_resources=True)
    except Exception as error:
        return ERROR, BrokeDown(repr(error))


def _reply(kind: int, content: object) -> None:
    """Each tells how much processor time has been spent."""
    if _parent is not None:
        with _speaking:
            pickle.dump((kind, content, time.process_time()), _parent)
            _parent.flush()


def _beat() -> None:
    while True:
        time.sleep(_PULSE_SECONDS)
        _reply(PULSE, None)


def _listen(requests: SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
