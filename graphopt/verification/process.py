"""The parent's handle on a worker process."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from queue import Empty, SimpleQueue
from typing import Any


class Died(Exception):
    """The worker ended without an answer. The argument is what it last announced."""


class Worker:
    """Threads do the talking, so that neither a full pipe nor a silent worker blocks the caller."""

    def __init__(self) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "graphopt.verification.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        )
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._announced = ""
        for talk in (self._write, self._read):
            threading.Thread(target=talk, daemon=True).start()

    def send(self, request: object) -> None:
        self._requests.put(pickle.dumps(request))

    def answer(self, deadline: float) -> Any:
        """Raises Died, or TimeoutError when the monotonic clock reaches `deadline`."""
        try:
            seconds = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            reply = self._replies.get(timeout=seconds)
        except Empty:
            raise TimeoutError from None
        if reply is None:
            raise Died(self._announced)
        return reply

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
                reply = pickle.load(pipe)
                if isinstance(reply, str):
                    self._announced = reply
                else:
                    self._replies.put(reply)
        self._replies.put(None)
