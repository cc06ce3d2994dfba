"""Runs a program of the original on the inputs that it accepts, and keeps the results."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model, Value
from graphopt.ir.shapes import Analysis
from graphopt.verification.branches import Branches
from graphopt.verification.given import as_input
from graphopt.verification.messages import copied
from graphopt.verification.packing import unpack
from graphopt.verification.programs import Program
from graphopt.verification.runners import OrtRunner, ReferenceRunner, Refused, Runner, Values
from graphopt.verification.seeds import random_values
from graphopt.verification.task import CannotVerify, Task

Announce = Callable[[str], None]  # says what runs next, so that a crash can be laid at its door
Wanted = Callable[[Values], bool]

_WEIGHT_DISCOUNT = 10  # reading a weight is less work than making and comparing a result
_MAX_WATCHED = 4000
_MAX_WATCHED_ELEMENTS = 64 << 20


@dataclass
class Case:
    kind: str
    feeds: Values
    values: Values  # the outputs and the watched interior values
    expected: Values = field(default_factory=dict)


class Original:
    def __init__(self, program: Program, task: Task, announce: Announce) -> None:
        self.program, self.task, self.announce = program, task, announce
        self.cases: list[Case] = []
        self.refusal = ""  # why the first inputs were rejected
        self.attempts = 0
        self.work = 0  # in bytes, not seconds, so that every machine tries the same inputs
        self._out_of_step = False  # a run that was not kept came before one that was
        self.started = time.monotonic()
        self.random = random_values(program.proto)
        self.model = _analyzed(unpack(program.proto, program.folder))
        self.pins = _pins(self.model, task)
        self.watched, self.unwatched = _watched(self.model, self.random)
        self._marked = replace(program, proto=copied(program.proto))
        self.branches = Branches(self._marked.proto)
        self.runner = self._first_runner()

    @property
    def seconds_left(self) -> float:
        """The candidate needs as long again, and a mismatch needs more."""
        return self.task.options.verify_timeout / 3 - (time.monotonic() - self.started)

    def attempt(self, kind: str, feeds: Values, wanted: Wanted = lambda _: True) -> Case | None:
        """Keep a case, if the original accepts these inputs and its results are `wanted`."""
        self.attempts += 1
        trial = f"{kind} {self.attempts}"
        if trial in self.task.crashed:
            self.refusal = self.refusal or f"{self.runner.name} crashed"
            return None
        self.announce(trial)
        feeds = feeds | self.pins
        # The first inputs may take all the time there is; made-up extras may not hold us up.
        timeout = self.task.options.verify_timeout
        try:
            values = self.runner.run(feeds, timeout / 10 if self.cases else timeout / 2)
        except Refused as refusal:
            self.refusal = self.refusal or str(refusal)
            return None
        self.work += sum(getattr(value, "nbytes", 0) for value in values.values())
        self.work += self.task.original.nbytes // _WEIGHT_DISCOUNT
        return self._keep(Case(kind, feeds, values)) if wanted(values) else None

    def run_given(self, label: str, feeds: Values, expected: Values) -> None:
        feeds = feeds | self.pins
        self.announce(label)
        if label in self.task.crashed:
            raise CannotVerify(f"{self.runner.name} crashed on {label}")
        try:
            values = self.runner.run(feeds, self.task.options.verify_timeout)
        except Refused as refusal:
            if refusal.out_of_resources:
                raise CannotVerify(f"the original can't run on {label}: {refusal}") from refusal
            raise GraphoptError(f"the original rejects {label}: {refusal}") from refusal
        self.attempts += 1
        self._keep(Case(label, feeds, values, expected))

    def _keep(self, case: Case) -> Case:
        self.cases.append(case)
        self.branches.taken |= self.branches.read(case.values)
        self._out_of_step = self.attempts > len(self.cases)
        return case

    def finish(self) -> None:
        """A random node goes on from run to run, and the candidate sees no rejected inputs."""
        if self.random and self._out_of_step:
            self.runner = self._open(type(self.runner))
            for case in self.cases:
                case.values = self.runner.run(case.feeds, self.task.options.verify_timeout)

    def _open(self, kind: type[Runner]) -> Runner:
        return kind(self._marked, [*self.watched, *self.branches.trails])

    def _first_runner(self) -> Runner:
        try:
            return self._open(OrtRunner)
        except Refused as refusal:
            with suppress(Refused):
                return self._open(ReferenceRunner)
            raise CannotVerify(f"onnxruntime can't load the original: {refusal}") from refusal


def _analyzed(model: Model) -> Model:
    analysis = Analysis(model)
    analysis.run()
    if analysis.lessons:
        analysis.run()  # now the inputs' shapes say what the operators demand of them
    return model


def _pins(model: Model, task: Task) -> Values:
    pins = {}
    for value in model.graph.inputs:
        if value.name in task.options.input_values:
            array = np.asarray(
                as_input(value.name, task.options.input_values[value.name], value.dtype)
            )
            single = array.size == 1 and value.rank is not None
            pins[value.name] = array.reshape((1,) * (value.rank or 0)) if single else array
    return pins


def _watched(model: Model, random: set[str]) -> tuple[list[str], int]:
    """The interior values to compare, and how many more there are than memory allows.

    What follows from weights alone can be as large as they are, and shows in its users.
    """
    varying = dict.fromkeys(model.graph.inputs)
    for node in model.graph.nodes:
        draws = any(value.name in random for value in node.outputs)
        if draws or any(value in varying for value in node.reads()):
            varying.update((value, None) for value in node.outputs if value.name)
    values = [value for value in varying if value.producer and value.container is None]
    stride = math.ceil(
        max(len(values) / _MAX_WATCHED, _elements(values) / _MAX_WATCHED_ELEMENTS, 1)
    )
    kept = [v.name for index, v in enumerate(values) if index % stride == 0 or v.name in random]
    return kept, len(values) - len(kept)


def _elements(values: Iterable[Value]) -> int:
    """A guess, for which each open size is small."""
    return sum(math.prod(d if isinstance(d, int) else 2 for d in v.shape or ()) for v in values)
