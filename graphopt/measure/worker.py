"""A process to run models in, since a runtime may crash, hang or fill the memory."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from graphopt.measure.worker_main import ANNOUNCEMENT, ERROR
from graphopt.runtimes.custom_ops import FOR_CHILDREN

_T = TypeVar("_T")

_CRASH_SIGNALS = (4, 6, 7, 8, 10, 11)  # illegal instruction, abort, bus, arithmetic, segmentation
_WINDOWS_ERRORS = 0xC0000000  # the exit code of a crash there is a status from here on
_WINDOWS_KILLS = (0xC0000017, 0xC000013A)  # no memory, Ctrl-C


class Died(Exception):
    """The child ended without an answer."""

    def __init__(self, during: str, code: int) -> None:
        super().__init__(f"the process that runs the models ended ({code})")
        self.during = during  # what it last announced
        self.code = code

    @property
    def crashed(self) -> bool:
        """Not if it was killed, as for want of memory."""
        on_windows = self.code >= _WINDOWS_ERRORS and self.code not in _WINDOWS_KILLS
        return on_windows or -self.code in _CRASH_SIGNALS


class Child:
    """Threads do the talking, so that neither a full pipe nor a silent child blocks the caller."""

    def __init__(self) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        start = "from graphopt.measure.worker_main import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", start, *FOR_CHILDREN.get()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        )
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self.announced = ""
        for talk in (self._write, self._read):
            threading.Thread(target=talk, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def hold(self, make: Callable[..., object], *arguments: object) -> None:
        """Start to make an object there. Each later call gets it as its first argument."""
        self._requests.put(pickle.dumps((True, make, arguments)))

    def call(self, deadline: float, function: Callable[..., _T], *arguments: object) -> _T:
        """Raises what the function does, Died, or TimeoutError at that monotonic time."""
        self._requests.put(pickle.dumps((False, function, arguments)))
        try:
            seconds = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            reply = self._replies.get(timeout=seconds)
        except Empty:
            raise TimeoutError from None
        if reply is None:
            self._replies.put(None)  # for the next call
            raise Died(self.announced, self.process.wait())
        if reply[0] == ERROR:
            raise reply[1]
        result: _T = reply[1]
        return result

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._requests.put(None)

    def _write(self) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError), self.process.stdin as pipe:
            for request in iter(self._requests.get, None):
                pipe.write(request)
                pipe.flush()

    def _read(self) -> None:
        assert self.process.stdout is not None
        with contextlib.suppress(EOFError, pickle.UnpicklingError), self.process.stdout as pipe:
            while True:
                kind, content = reply = pickle.load(pipe)
                if kind == ANNOUNCEMENT:
                    self.announced = content
                else:
                    self._replies.put(reply)
        self._replies.put(None)
