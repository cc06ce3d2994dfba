"""Verifies candidates against one original, in a process that may crash or be stopped."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self

from graphopt.data.dataset import Dataset
from graphopt.io.packing import pack
from graphopt.ir.size_budget import attribute_items
from graphopt.measure.worker import Died, TimedOut, Worker
from graphopt.runtimes import Openable, RunFailed, Session
from graphopt.verification.examiner import Examiner
from graphopt.verification.in_target import TargetCheck
from graphopt.verification.policy import Policy
from graphopt.verification.result import Verification
from graphopt.verification.speed import Speed
from graphopt.verification.subject import Subject
from graphopt.verification.task import CANDIDATE, Task

_MAX_CRASHES = 4
_BASE_MEMORY = 900 << 20
_MEMORY_PER_WEIGHT_BYTE = 12  # both models, their excerpts, and the activations of a deep net
_MEMORY_PER_NODE = 32 << 10
_MEMORY_PER_LIST_ITEM = 256  # a forest's attributes take far more room in memory than in a file
_MEMORY_PER_INPUT_ELEMENT = 4096

KEPT_SETS = 3  # of the user's; the others are compared one by one, and then forgotten


class Verifier:
    """The original starts to run at once, in the background. Use this as a context manager.

    A check raises GraphoptError if the original rejects the user's own inputs.
    """

    def __init__(
        self, original: Subject, policy: Policy, sets: Dataset, progress: Callable[[str], None]
    ) -> None:
        self._sets, self._progress = sets, progress
        self._timeout, self._from_paddle = policy.timeout, original.model.from_paddle
        self._target = TargetCheck(original.file, policy) if policy.target else None
        self._worker = Worker()
        self._worker.start()
        try:
            self._task = make_task(original, policy, sets)
        except BaseException:
            self._worker.stop()
            raise
        self._examiner = self._worker.hold(Examiner, self._task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        if self._target is not None:
            self._target.worker.stop()

    def check(self, candidate: Subject, in_half: bool = False) -> Verification:
        """`in_half` is for the float16 form of a result that has been verified as it was."""
        policy = self._task.policy.for_float16() if in_half else self._task.policy
        verdict = self._ask(Examiner.check, candidate.file, pack(candidate.model), policy)
        verdict = self._on_further_sets(verdict)
        if self._target is None or verdict.status != "verified":
            return verdict
        samples = self._examiner.call(Examiner.samples)
        return self._target.judge(candidate.file, samples, verdict, policy)

    def check_quantized(
        self, candidate: Subject, float_file: Openable, in_float: Verification
    ) -> Verification:
        """For the quantized form of `float_file`, which has just had this verdict."""
        packed = pack(candidate.model)
        verdict = self._ask(Examiner.check_quantized, candidate.file, packed, float_file, in_float)
        if self._target is None or verdict.status != "verified":
            return verdict
        return self._target.judge_quantized(candidate.file, verdict)

    def speed(self) -> Speed | None:
        """Of the candidate that was last verified; None if it can't be timed."""
        if self._target is not None and self._target.has_run:
            return self._target.speed()
        with suppress(RunFailed):
            return self._examiner.call(Examiner.speed, seconds=self._timeout)
        return None

    def check_served(self, file: Openable, serve: Callable[[], Session]) -> Verification:
        """For a file that answers only through `serve`, which must be fit to pickle."""
        return self._on_further_sets(self._ask(Examiner.check_served, file, serve))

    def _on_further_sets(self, verdict: Verification) -> Verification:
        for index in range(KEPT_SETS, len(self._sets)):
            if verdict.status != "verified":
                break
            self._progress(f"verify: set {index + 1} of {len(self._sets)}")
            further = self._ask(Examiner.check_further, self._sets[index], may_restart=False)
            verdict = verdict.joined(further)
        return verdict

    def _ask(
        self, check: Callable[..., Verification], *arguments: object, may_restart: bool = True
    ) -> Verification:
        verdict = None
        while verdict is None:
            try:
                verdict = self._examiner.call(check, *arguments, seconds=self._timeout)
            except TimedOut:
                reason = (
                    f"no verdict within {self._timeout:.3g} s; --verify-timeout gives more time"
                )
                verdict = Verification("unverified", reason)
            except Died as death:
                verdict = self._after(death, may_restart)
            except RunFailed as error:
                verdict = Verification("unverified", f"the comparison broke down: {error}")
        if verdict.status == "unverified":
            self._worker.stop()  # it may have given up, or be short of memory
        return replace(verdict, plain_conversion=self._from_paddle)

    def _after(self, death: Died, may_restart: bool) -> Verification | None:
        """None if it is worth starting again, without what the original crashed on."""
        if death.during == CANDIDATE and death.crashed:
            return Verification("failed", "the runtime crashed on the result, not on the original")
        may_restart &= len(self._task.crashed) < _MAX_CRASHES
        if death.during in ("", CANDIDATE) or not may_restart:
            return Verification("unverified", str(death))
        self._task.crashed |= {death.during}
        return None


def make_task(original: Subject, policy: Policy, sets: Dataset) -> Task:
    model, packed, elements = original.model, pack(original.model), 0
    largest = max(sets.shapes, key=lambda each: sum(map(math.prod, each.values())), default={})
    for value in model.graph.inputs:
        declared = value.declared.type.tensor_type.shape.dim if value.declared else ()
        sizes = policy.pinned_shapes.get(value.name) or [dim.dim_value for dim in declared]
        elements += math.prod(size for size in sizes if isinstance(size, int) and size > 0)
    memory = _BASE_MEMORY + _MEMORY_PER_WEIGHT_BYTE * packed.nbytes
    memory += _MEMORY_PER_NODE * sum(len(graph.nodes) for graph in model.graphs())
    memory += _MEMORY_PER_LIST_ITEM * attribute_items(model.walk())
    memory += min(_MEMORY_PER_INPUT_ELEMENT * elements, 8 << 30)
    return Task(original.file, packed, policy, list(sets.part(slice(KEPT_SETS))), largest, memory)
