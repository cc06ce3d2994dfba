"""Verifies candidates against one original, in a process that may crash or be stopped."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from graphopt.io.packing import pack
from graphopt.options import Feeds, StrPath
from graphopt.runtimes import Openable, Refused, Session
from graphopt.runtimes.child import Child, Died
from graphopt.runtimes.child_main import BrokeDown
from graphopt.verification.examiner import Examiner
from graphopt.verification.in_target import TargetCheck
from graphopt.verification.inputs.given import load_given
from graphopt.verification.policy import Policy
from graphopt.verification.result import Verification
from graphopt.verification.speed import Speed
from graphopt.verification.subject import Subject
from graphopt.verification.task import CANDIDATE, Task

_MAX_CRASHES = 4
_BASE_MEMORY = 900 << 20
_MEMORY_PER_WEIGHT_BYTE = 12  # both models, their excerpts, and the activations of a deep net
_MEMORY_PER_NODE = 32 << 10
_MEMORY_PER_INPUT_ELEMENT = 4096

Arrays = Sequence[Feeds | StrPath]


class Verifier:
    """The original starts to run at once, in the background. Use this as a context manager.

    A check raises GraphoptError if the original rejects the user's own inputs.
    """

    def __init__(
        self, original: Subject, policy: Policy, inputs: Arrays = (), expect: Arrays = ()
    ) -> None:
        self._timeout, self._from_paddle = policy.timeout, original.model.from_paddle
        self._target = TargetCheck(original.file, policy) if policy.target else None
        self._child: Child | None = Child()
        try:
            self._task = make_task(original, policy, inputs, expect)
        except BaseException:
            self._stop()
            raise
        self._child.hold(Examiner, self._task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        if self._target is not None:
            self._target.stop()

    def check(self, candidate: Subject) -> Verification:
        verdict = self._ask(Examiner.check, candidate.file, pack(candidate.model))
        return self._in_target(candidate.file, verdict)

    def check_quantized(self, candidate: Subject, in_float: Verification) -> Verification:
        """For the quantized form of a candidate that has just had this verdict."""
        packed = pack(candidate.model)
        verdict = self._ask(Examiner.check_quantized, candidate.file, packed, in_float)
        if self._target is None or verdict.status != "verified":
            return verdict
        return self._target.judge_quantized(candidate.file, verdict)

    def speed(self) -> Speed | None:
        """Of the candidate that was last verified; None if it can't be timed."""
        if self._target is not None and self._target.has_run:
            return self._target.speed()
        if self._child is not None:
            with suppress(TimeoutError, Refused, BrokeDown, Died):
                return self._child.call(time.monotonic() + self._timeout, Examiner.speed)
        return None

    def check_served(self, file: Openable, serve: Callable[[], Session]) -> Verification:
        """For a file that answers only through `serve`, which must be fit to pickle."""
        return self._ask(Examiner.check_served, file, serve)

    def _in_target(self, file: Openable, verdict: Verification) -> Verification:
        if self._target is None or self._child is None or verdict.status != "verified":
            return verdict
        return self._target.judge(file, self._child.call(math.inf, Examiner.samples), verdict)

    def _ask(self, check: Callable[..., Verification], *arguments: object) -> Verification:
        deadline, verdict = time.monotonic() + self._timeout, None
        while verdict is None:
            if self._child is None:
                self._child = Child()
                self._child.hold(Examiner, self._task)
            try:
                verdict = self._child.call(deadline, check, *arguments)
            except TimeoutError:
                reason = f"no verdict within {self._timeout:g} s; --verify-timeout gives more time"
                verdict = Verification("unverified", reason)
            except (Refused, BrokeDown) as error:
                verdict = Verification("unverified", f"the comparison broke down: {error}")
            except Died as death:
                self._stop()
                verdict = self._after(death)
        if verdict.status == "unverified":
            self._stop()  # it may have given up, or be short of memory
        return replace(verdict, plain_conversion=self._from_paddle)

    def _after(self, death: Died) -> Verification | None:
        """None if it is worth starting again, without what the original crashed on."""
        if death.during == CANDIDATE and death.crashed:
            return Verification("failed", "the runtime crashed on the result, not on the original")
        if death.during in ("", CANDIDATE) or len(self._task.crashed) >= _MAX_CRASHES:
            return Verification("unverified", str(death))
        self._task = replace(self._task, crashed=self._task.crashed | {death.during})
        return None

    def _stop(self) -> None:
        if self._child is not None:
            self._child.stop()
            self._child = None


def make_task(original: Subject, policy: Policy, inputs: Arrays, expect: Arrays) -> Task:
    model = original.model
    given, packed = load_given(model, policy, inputs, expect), pack(model)
    elements = sum(getattr(feed, "size", 0) for each in given for feed in each.feeds.values())
    for value in model.graph.inputs:
        declared = value.declared.type.tensor_type.shape.dim if value.declared else ()
        sizes = policy.pinned_shapes.get(value.name) or [dim.dim_value for dim in declared]
        elements += math.prod(size for size in sizes if isinstance(size, int) and size > 0)
    memory = _BASE_MEMORY + _MEMORY_PER_WEIGHT_BYTE * packed.nbytes
    memory += _MEMORY_PER_NODE * sum(len(graph.nodes) for graph in model.graphs())
    memory += min(_MEMORY_PER_INPUT_ELEMENT * elements, 8 << 30)
    return Task(original.file, packed, policy, given, memory)
