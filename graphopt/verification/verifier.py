"""Verifies candidates against one original, in a process that may crash or be stopped."""

import math
import signal
import time
from dataclasses import replace
from typing import Self

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.options import Options
from graphopt.verification.given import load_given
from graphopt.verification.packing import Packed, pack
from graphopt.verification.process import Died, Worker
from graphopt.verification.result import Verification
from graphopt.verification.task import CANDIDATE, Task

_MAX_CRASHES = 3
_BASE_MEMORY = 900 << 20
_MEMORY_PER_WEIGHT_BYTE = 12  # both models, their excerpts, and the activations of a deep net
_MEMORY_PER_NODE = 32 << 10
_MEMORY_PER_INPUT_ELEMENT = 4096


class Verifier:
    """The original starts to run at once, in the background. Use this as a context manager."""

    def __init__(self, original: Model, options: Options, internal: bool = True) -> None:
        self._timeout, self._from_paddle = options.verify_timeout, original.from_paddle
        self._worker: Worker | None = Worker()
        try:
            self._task = make_task(original, options, internal)
        except BaseException:
            self._stop()
            raise
        self._worker.send(self._task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def check(self, candidate: Model) -> Verification:
        """Raises GraphoptError if the original rejects the user's own inputs."""
        deadline = time.monotonic() + self._timeout
        return replace(self._ask(pack(candidate), deadline), plain_conversion=self._from_paddle)

    def _ask(self, candidate: Packed, deadline: float) -> Verification:
        while True:
            if self._worker is None:
                self._worker = Worker()
                self._worker.send(self._task)
            worker = self._worker
            worker.send(candidate)
            try:
                answer: Verification | GraphoptError = worker.answer(deadline)
            except TimeoutError:
                self._stop()
                reason = f"no verdict within {self._timeout:g} s; --verify-timeout gives more time"
                return Verification("unverified", reason)
            except Died as death:
                self._stop()
                if verdict := self._after_crash(str(death), worker.process.returncode):
                    return verdict
                continue
            if isinstance(answer, GraphoptError):
                raise answer
            if answer.status == "unverified":
                self._stop()  # it may have given up, or be short of memory
            return answer

    def _after_crash(self, during: str, code: int) -> Verification | None:
        """None if it is worth starting again, without the inputs that the original crashed on."""
        if during == CANDIDATE and code == -signal.SIGSEGV:
            return Verification("failed", "onnxruntime crashed on the result, not on the original")
        if during in ("", CANDIDATE) or len(self._task.crashed) >= _MAX_CRASHES:
            return Verification("unverified", f"the process that runs the models ended ({code})")
        self._task = replace(self._task, crashed=self._task.crashed | {during})
        return None

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()
            self._worker = None


def make_task(original: Model, options: Options, internal: bool = True) -> Task:
    given, packed = load_given(original, options), pack(original)
    elements = sum(getattr(feed, "size", 0) for each in given for feed in each.feeds.values())
    for value in original.graph.inputs:
        declared = value.declared.type.tensor_type.shape.dim if value.declared else ()
        sizes = options.input_shapes.get(value.name) or [dim.dim_value for dim in declared]
        elements += math.prod(size for size in sizes if isinstance(size, int) and size > 0)
    memory = _BASE_MEMORY + _MEMORY_PER_WEIGHT_BYTE * packed.nbytes
    memory += _MEMORY_PER_NODE * sum(len(graph.nodes) for graph in original.graphs())
    memory += min(_MEMORY_PER_INPUT_ELEMENT * elements, 8 << 30)
    return Task(packed, replace(options, inputs=(), expect=()), given, internal, memory)
