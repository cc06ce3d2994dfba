"""A process to run models in, since a runtime may crash, hang or fill the memory."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from graphopt.measure.worker_main import ANNOUNCEMENT, CALL, DROP, ERROR, HOLD, PULSE
from graphopt.runtimes import RunFailed
from graphopt.runtimes.custom_ops import FOR_CHILDREN

_T = TypeVar("_T")

SECONDS_FOR_A_CALL = 600.0  # so that an endless loop ends
_PATIENCE = 10  # times a limit may pass on the clock, while the machine is busy or the worker stuck
# glibc keeps what onnxruntime frees while it loads a model: half as much again as the weights.
_FRUGAL = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
_SILENCE: Any = object()
_CRASH_SIGNALS = (4, 6, 7, 8, 10, 11)  # illegal instruction, abort, bus, arithmetic, segmentation
_WINDOWS_ERRORS = 0xC0000000  # the exit code of a crash there is a status from here on
_WINDOWS_KILLS = (0xC0000017, 0xC000013A)  # no memory, Ctrl-C


class TimedOut(RunFailed):
    """The worker gave no answer in time, and was ended."""


class Died(RunFailed):
    """The worker ended without an answer."""

    def __init__(self, during: str, code: int) -> None:
        super().__init__(f"the process that runs the models ended ({code})")
        self.during = during  # what it last announced
        self.code = code

    @property
    def crashed(self) -> bool:
        """Not if it was killed, as for want of memory."""
        on_windows = self.code >= _WINDOWS_ERRORS and self.code not in _WINDOWS_KILLS
        return on_windows or -self.code in _CRASH_SIGNALS


class Worker:
    """Starts its process when it is needed, and again after a crash. Use it as a context manager.

    A call raises GraphoptError if its function does, and RunFailed for all else that goes wrong.
    Its `seconds` are the worker's processor time, so a busy machine gets the same answer.
    """

    def __init__(self, is_frugal: bool = False) -> None:
        """A frugal one hands large buffers back to the system at once, which costs some time."""
        self._environment = _FRUGAL if is_frugal else {}
        self._process: _Process | None = None
        self._keys, self._spent_before = count(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> "_Process":
        """Unless it is running."""
        if self._process is None or self._process.is_stopped:
            self._spent_before += self._process.spent if self._process else 0
            self._process = _Process(self._environment)
        return self._process

    def call(
        self, function: Callable[..., _T], *arguments: object, seconds: float = SECONDS_FOR_A_CALL
    ) -> _T:
        result: _T = self.start().ask((CALL, None, function, arguments), seconds)
        return result

    def hold(self, make: Callable[..., object], *arguments: object) -> "Held":
        """Starts to make an object there. If that fails, each call on it raises the failure."""
        return Held(self, next(self._keys), make, arguments)

    def processor_seconds(self) -> float:
        """A clock that counts the work of the worker, and that of the caller's thread."""
        return (
            time.thread_time() + self._spent_before + (self._process.spent if self._process else 0)
        )

    def stop(self) -> None:
        if self._process is not None:
            self._process.stop()


class Held:
    """An object in a worker, until the `with` ends. A new process makes it anew."""

    def __init__(
        self, worker: Worker, key: int, make: Callable[..., object], arguments: tuple[object, ...]
    ) -> None:
        self._worker, self._key, self._recipe = worker, key, (HOLD, key, make, arguments)
        self._process = worker.start()
        self._process.send(self._recipe)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.send((DROP, self._key, None, ()))

    def call(
        self, function: Callable[..., _T], *arguments: object, seconds: float = SECONDS_FOR_A_CALL
    ) -> _T:
        """The function gets the object first."""
        if self._process.is_stopped:
            self._process = self._worker.start()
            self._process.send(self._recipe)
        result: _T = self._process.ask((CALL, self._key, function, arguments), seconds)
        return result


class _Process:
    """Threads do the talking, so that neither a full pipe nor silence blocks the caller."""

    def __init__(self, environment: dict[str, str]) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        start = "from graphopt.measure.worker_main import main; main()"
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-c", start, *FOR_CHILDREN.get()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | environment | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        )
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self.announced, self.is_stopped, self.spent = "", False, 0.0
        for talk in (self._write, self._read):
            threading.Thread(target=talk, daemon=True).start()

    def send(self, request: object) -> None:
        self._requests.put(pickle.dumps(request))

    def ask(self, request: object, seconds: float) -> Any:
        self.send(request)
        reply, most, deadline = (
            _SILENCE,
            self.spent + seconds,
            time.monotonic() + _PATIENCE * seconds,
        )
        while reply is _SILENCE:
            if self.spent > most or time.monotonic() >= deadline:
                self.stop()
                raise TimedOut(f"no answer within {seconds:.3g} s")
            with contextlib.suppress(Empty):
                reply = self._replies.get(timeout=0.1)
        if reply is None:
            code = self.popen.wait()
            self.stop()
            raise Died(self.announced, code)
        if reply[0] == ERROR:
            raise reply[1]
        return reply[1]

    def stop(self) -> None:
        self.is_stopped = True
        self.popen.kill()
        self.popen.wait()
        self._requests.put(None)

    def _write(self) -> None:
        assert self.popen.stdin is not None
        with contextlib.suppress(OSError), self.popen.stdin as pipe:
            for request in iter(self._requests.get, None):
                pipe.write(request)
                pipe.flush()

    def _read(self) -> None:
        assert self.popen.stdout is not None
        with contextlib.suppress(EOFError, pickle.UnpicklingError), self.popen.stdout as pipe:
            while True:
                kind, content, self.spent = reply = pickle.load(pipe)
                if kind == ANNOUNCEMENT:
                    self.announced = content
                elif kind != PULSE:
                    self._replies.put(reply)
        self._replies.put(None)
