"""Has a runtime open the user's own file, and run it on the inputs that were found to suit it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graphopt.ir import dtypes
from graphopt.measure.worker_main import announce
from graphopt.runtimes import Mode, OrtSession, ReferenceSession, Refused, Session, Values
from graphopt.verification.running.original import Case, Original
from graphopt.verification.task import Task


class OriginalFile:
    def __init__(self, task: Task, original: Original | None) -> None:
        """Without an `original`, no inputs are known, and the file is only opened."""
        self.task, self.original = task, original
        self.way: tuple[type[Session], Mode] | None = None  # how it opened, if it did
        self.session: Session | None = None
        self.refusal = ""  # the first
        self.results: dict[Case, Values] = {}
        self._plain: Session | None = None
        ways: list[tuple[type[Session], Mode]] = [
            (OrtSession, Mode.DEPLOYED),
            (OrtSession, Mode.PLAIN),
        ]
        if original is not None and original.runner.runtime is ReferenceSession:
            ways.append((ReferenceSession, Mode.PLAIN))
        for runtime, mode in ways:
            with suppress(Refused):
                self._run(runtime, mode)
            if self.results or (self.way and not self.cases):
                break

    @property
    def cases(self) -> list[Case]:
        """There are none if the interface has a type that can't be handed over as it is."""
        if self.original is None:
            return []
        graph = self.original.model.graph
        exotic = any(dtypes.is_exotic(v.dtype) for v in (*self.original.required, *graph.outputs))
        return [] if exotic else self.original.cases

    @property
    def is_deployed(self) -> bool:
        return self.way is not None and self.way[1] is Mode.DEPLOYED

    def on(self, original: Original) -> "OriginalFile":
        """A copy that runs the open file on other cases."""
        other = copy.copy(self)
        other.original, other.results = original, {}
        if self.session is not None:
            other._run_cases(self.session)
        return other

    def unoptimized(self, case: Case) -> Values:
        """What the file gives with the runtime's optimizations off; nothing if it then fails."""
        with suppress(Refused):
            assert self.way is not None
            self._plain = self._plain or self.way[0](self.task.file, Mode.PLAIN)
            return self._plain.run(case.feeds, self.task.policy.timeout)
        return {}

    def _run(self, runtime: type[Session], mode: Mode) -> None:
        with self._trying(f"opening in {runtime.name}, {mode}"):
            session = runtime(self.task.file, mode)
        self.way, self.session = (runtime, mode), session
        self._run_cases(session)

    def _run_cases(self, session: Session) -> None:
        # A training step is fed its state, which the file holds as constants.
        constants = (
            {v.name for v in self.original.model.graph.initializers} if self.original else set()
        )
        constants.difference_update(session.inputs)
        for number, case in enumerate(self.cases):
            activity = f"set {number}, {case.kind}, in {self.way}"
            if constants.isdisjoint(case.feeds):
                with suppress(Refused), self._trying(activity):
                    self.results[case] = session.run(case.feeds, self.task.policy.timeout / 4)

    @contextmanager
    def _trying(self, activity: str) -> Iterator[None]:
        try:
            if activity in self.task.crashed:
                raise Refused("it crashed")
            announce(activity)
            yield
        except Refused as refusal:
            self.refusal = self.refusal or str(refusal)
            raise
