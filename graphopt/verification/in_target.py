"""The last level: runs a verified result in the runtime that the user chose.

That runtime has faults of its own, so the result is at fault only where the original does better.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphopt.measure.worker import Died, Held, TimedOut, Worker
from graphopt.runtimes import RUNTIMES, Mode, Openable, Refused, RunFailed, Session, Values
from graphopt.verification.comparing.distance import distance
from graphopt.verification.comparing.rounding import tolerance_for
from graphopt.verification.policy import Policy
from graphopt.verification.result import Verification
from graphopt.verification.samples import Run, Samples
from graphopt.verification.speed import Speed
from graphopt.verification.timing import speed_of

_TOLERANCE = 1e-3  # of the largest element; two runtimes sum in other orders, from end to end
_MARGIN = 10  # how many times further off than the original a result may be


class _Outcome(NamedTuple):
    error: float = 0.0
    fault: str = ""  # none if the answers are within tolerance


class TargetCheck:
    """It has a process of its own, so a crash there leaves the earlier levels' verdict."""

    def __init__(self, original: Openable, policy: Policy) -> None:
        assert policy.target is not None
        self._original, self._policy = original, policy
        self._name, self._version = policy.target
        self._runtime = RUNTIMES[self._name]
        self.worker = Worker()
        self._of_original: dict[str, _Outcome] = {}
        self._timed: tuple[Openable, Samples] | None = None
        self.has_run = False  # the last result, so that the speed is this runtime's to tell

    def judge(
        self, file: Openable, samples: Samples, verdict: Verification, policy: Policy
    ) -> Verification:
        """`verdict` is that of the earlier levels, which found no fault."""
        self._timed, self.has_run, self._policy = None, False, policy
        if self._name in verdict.runtime:
            return self._with_version(verdict, samples.version)
        if not self._runtime.is_installed():
            return _noted(verdict, f"not run in the target: {self._runtime.absence()}")
        if not samples.runs:
            return _noted(verdict, f"not run in {self._name}, as no inputs can be fed to the file")
        try:
            return self._judge(file, samples, verdict)
        except RunFailed as error:
            return self._without_verdict(verdict, error)

    def judge_quantized(self, file: Openable, verdict: Verification) -> Verification:
        """For the last result's quantized form. Its answers are held to a floor elsewhere."""
        if self._timed is None:
            return verdict
        samples, self._timed = self._timed[1], (file, self._timed[1])
        try:
            self._call(_Runner.start)
            found = [self._outcome(file, Run(run.feeds, {})) for _, run in samples.runs.values()]
        except RunFailed as error:
            return self._without_verdict(verdict, error)
        if all(each.fault for each in found):
            return Verification("failed", f"in {self._name}, the quantized result {found[0].fault}")
        return verdict

    def speed(self) -> Speed | None:
        if self._timed is not None:
            with suppress(RunFailed):
                speed: Speed = self._call(_Runner.speed, self._original, *self._timed)
                return speed
        return None

    def _judge(self, file: Openable, samples: Samples, verdict: Verification) -> Verification:
        version, self.has_run = self._call(_Runner.start), True
        excuses = []
        for label, (before, after) in samples.runs.items():
            found = self._outcome(file, after)
            if not found.fault:
                continue
            if label not in self._of_original:
                self._of_original[label] = self._outcome(self._original, before)
            own, where = self._of_original[label], f"in {self._name} {version}"
            if not own.fault and found.error > _MARGIN * max(own.error, verdict.output_error):
                return Verification("failed", f"{where}, the result {found.fault} ({label})")
            also = (
                "so does the original"
                if own.fault == found.fault
                else f"the original {own.fault or 'is nearly as far off'}"
            )
            excuses.append(f"{where}, the result {found.fault}, and {also} ({label})")
        self._timed = file, samples
        if len(excuses) == len(samples.runs):
            return _unverified(verdict, excuses[0])
        right = f"{self._name} was right on {len(samples.runs) - len(excuses)} of those input sets"
        notes = (*verdict.notes, f"{right}, out of {len(samples.runs)} tried", *excuses[:1])
        verdict = replace(verdict, runtime=f"{verdict.runtime} and {self._name}", notes=notes)
        return self._with_version(verdict, version)

    def _without_verdict(self, verdict: Verification, error: Exception) -> Verification:
        advice = "; --verify-timeout gives more time" * isinstance(error, TimedOut)
        return _unverified(verdict, f"{self._name} gave no verdict: {error}{advice}")

    def _with_version(self, verdict: Verification, installed: str) -> Verification:
        if installed.startswith(f"{self._version}."):
            return verdict
        return _noted(verdict, f"run in {self._name} {installed}; the target is {self._version}")

    def _outcome(self, file: Openable, run: Run | None) -> _Outcome:
        if run is None:
            return _Outcome(math.inf, "can't be compared whole")
        try:
            outcome: _Outcome = self._call(
                _Runner.outcome, file, run, tolerance_for(self._policy) or _TOLERANCE
            )
        except Died as death:
            if not death.crashed:
                raise
            return _Outcome(math.inf, "crashes")
        return outcome

    @cached_property
    def _runner(self) -> Held:
        return self.worker.hold(_Runner, self._runtime)

    def _call(self, function: Any, *arguments: object) -> Any:
        return self._runner.call(function, *arguments, seconds=self._policy.timeout)


def _noted(verdict: Verification, note: str) -> Verification:
    return replace(verdict, notes=(*verdict.notes, note))


def _unverified(verdict: Verification, reason: str) -> Verification:
    reason = f"{reason}; in {verdict.runtime.partition(' and ')[0]} it is right"
    return replace(verdict, status="unverified", reason=reason)


class _Runner:
    """The worker's side."""

    def __init__(self, runtime: type[Session]) -> None:
        self.runtime = runtime
        self.last: tuple[Openable, Session] | None = None

    def start(self) -> str:
        """For the next result, which may have the last one's path. Returns the version."""
        self.last = None
        return self.runtime.version()

    def outcome(self, file: Openable, run: Run, tolerance: float) -> _Outcome:
        try:
            got = self._session(file).run(run.feeds)
        except Refused as refusal:
            return _Outcome(math.inf, f"fails ({refusal})")
        return max(
            (self._compared(name, run.answers, got, tolerance) for name in run.answers),
            default=_Outcome(),
        )

    def speed(self, original: Openable, file: Openable, samples: Samples) -> Speed:
        before, after = next(iter(samples.runs.values()))
        if before is None:
            raise Refused("the original does not run whole")
        self.last = None  # to free its memory first
        sessions, feeds = (self.runtime(original), self.runtime(file)), (before.feeds, after.feeds)
        for session, given in zip(sessions, feeds, strict=True):
            session.run(given)
        return speed_of(sessions, feeds, samples.are_real, samples.made_up_sizes)

    def _session(self, file: Openable) -> Session:
        if self.last is None or self.last[0] != file:
            self.last = None  # to free its memory first
            self.last = file, self.runtime(file, Mode.PLAIN)
        return self.last[1]

    def _compared(self, name: str, answers: Values, results: Values, tolerance: float) -> _Outcome:
        want = answers[name]
        got = self.runtime.conformed(results[name], want) if name in results else None
        is_half = getattr(want, "dtype", None) == np.float16
        found = distance(want, got, tolerance * (_MARGIN if is_half else 1))
        fault = f"has an output {name!r} that {found.example}" if found.wrong else ""
        return _Outcome(found.error, fault)
