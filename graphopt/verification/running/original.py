"""Runs a program of the original on the inputs that it accepts, and keeps the results."""

import copy
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from graphopt.analysis.sizes import elements, sizes_given
from graphopt.data.dataset import InputSet
from graphopt.data.given import as_input, fits_pin
from graphopt.data.made_up.raw import from_raw_data
from graphopt.data.made_up.sizes import Recipe, Shapes, Sizer
from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.shapes import Analysis
from graphopt.measure.protos import copied, defaulted
from graphopt.measure.seeds import random_values
from graphopt.measure.worker_main import announce
from graphopt.runtimes import OrtSession, ReferenceSession, Refused, Session, Values
from graphopt.verification.policy import Policy
from graphopt.verification.running.branches import Branches
from graphopt.verification.running.programs import Program
from graphopt.verification.running.runner import Runner
from graphopt.verification.task import CannotVerify, Task

Wanted = Callable[[Values], bool]

EMPTY_BATCH, EMPTY_AXIS, UNEQUAL = "empty batch", "empty axis", "unequal sizes"
OVERRIDDEN, NAN = "overridden defaults", "NaN"

_WEIGHT_DISCOUNT = 10  # reading a weight is less work than making and comparing a result
_MAX_WATCHED = 4000
_MAX_WATCHED_ELEMENTS = 64 << 20


@dataclass(eq=False)
class Case:
    kind: str
    feeds: Values
    values: Values  # the outputs and the watched interior values
    expected: Values = field(default_factory=dict)

    @property
    def is_odd(self) -> bool:
        return self.kind in (EMPTY_BATCH, EMPTY_AXIS, UNEQUAL)

    def __str__(self) -> str:
        arrays = [(name, feed) for name, feed in self.feeds.items() if isinstance(feed, np.ndarray)]
        shapes = [f"{name}{list(feed.shape)}" for name, feed in arrays[:2]]
        return ", ".join([f"inputs: {self.kind}", *shapes, *["..."] * (len(arrays) > 2)])


class Original:
    def __init__(self, program: Program, task: Task) -> None:
        self.program, self.task = program, task
        self.cases: list[Case] = []
        self.refusal = ""  # why the first inputs were rejected
        self.attempts = 0
        self.work = 0  # in bytes, not seconds, so that every machine tries the same inputs
        self._out_of_step = False  # a run that was not kept came before one that was
        self.started = time.process_time()
        self.random = random_values(program.proto)
        self.model = analyzed(program.model)
        self.pins = pinned_feeds(self.model, task.policy)
        optional = defaulted(program.proto.graph)
        self.required = [value for value in self.model.graph.inputs if value.name not in optional]
        self.sizer = Sizer(self.required, task.policy.pinned_shapes)
        shapes = self.sizer.shapes(Recipe()), task.largest
        self.watched, self.unwatched = _watched(self.model, self.random, shapes)
        self.starts = [
            v.name for v in self.model.graph.values() if v.producer and v.name in task.policy.starts
        ]
        self.watched += [n for n in self.starts if n not in (*self.watched, *program.outputs)]
        self._marked = replace(program, proto=copied(program.proto))
        self.branches = Branches(self._marked.proto)
        self.runner = self._first_runner()

    @property
    def seconds_left(self) -> float:
        """The candidate and the two files must run too, and a mismatch needs more."""
        return self.task.policy.timeout / 4 - (time.process_time() - self.started)

    @property
    def kept_bytes(self) -> int:
        return sum(_bytes_of(case.values) for case in self.cases)

    @property
    def drawn_outputs(self) -> list[str]:
        """Those that depend on random numbers."""
        drawn = set(self.random)
        for node in self.model.graph.nodes if drawn else ():
            if any(value.name in drawn for value in node.reads()):
                drawn.update(value.name for value in node.outputs if value.name)
        return [name for name in self.program.outputs if name in drawn]

    def attempt(self, kind: str, feeds: Values, wanted: Wanted = lambda _: True) -> Case | None:
        """Keep a case, if the original accepts these inputs and its results are `wanted`."""
        self.attempts += 1
        trial = f"{kind} {self.attempts}"
        if trial in self.task.crashed:
            self.refusal = self.refusal or f"{self.runner.runtime.name} crashed"
            return None
        announce(trial)
        feeds = from_raw_data(feeds, self.task.policy.raw_inputs) | self.pins
        # The first inputs may take all the time there is; made-up extras may not hold us up.
        timeout = self.task.policy.timeout
        try:
            values = self.runner.run(feeds, timeout / 10 if self.cases else timeout / 2)
        except Refused as refusal:
            self.refusal = self.refusal or str(refusal)
            return None
        if misfit := self._misfit(values):
            self.refusal = self.refusal or misfit
            return None
        self.work += _bytes_of(values)
        self.work += self.task.original.nbytes // _WEIGHT_DISCOUNT
        return self._keep(Case(kind, feeds, values)) if wanted(values) else None

    def on(self, given: InputSet) -> "Original":
        """A copy that holds this one case, to be compared and then forgotten."""
        alone = copy.copy(self)
        alone.cases = []
        if self.random:  # it draws the same numbers as a candidate only from the start
            alone.runner = self._open(self.runner.runtime)
        alone.run_given(given)
        return alone

    def run_given(self, given: InputSet) -> None:
        label, feeds = given.label, given.feeds | self.pins
        announce(label)
        if label in self.task.crashed:
            raise CannotVerify(f"{self.runner.runtime.name} crashed on {label}")
        try:
            values = self.runner.run(feeds, self.task.policy.timeout)
        except Refused as refusal:
            if refusal.out_of_resources:
                raise CannotVerify(f"the original can't run on {label}: {refusal}") from refusal
            raise GraphoptError(f"the original rejects {label}: {refusal}") from refusal
        if misfit := self._misfit(values):
            raise GraphoptError(f"on {label}, {misfit}")
        self.attempts += 1
        self._keep(Case(label, feeds, values, given.expected))

    def _misfit(self, values: Values) -> str | None:
        """Why the result, which starts at some of these values, would refuse them."""
        pins = self.task.policy.pinned_shapes
        for name in self.starts:
            if name not in values:
                raise CannotVerify(f"the value {name!r} has a type that can't be handed over")
            if name in pins and not fits_pin(shape := np.shape(values[name]), pins[name]):
                return f"{name!r} has the shape {list(shape)}, but is pinned to another"
        return None

    def _keep(self, case: Case) -> Case:
        # Each model takes from the feeds what it has inputs for.
        case.feeds |= {name: case.values[name] for name in self.starts}
        self.cases.append(case)
        self.branches.taken |= self.branches.read(case.values)
        self._out_of_step = self.attempts > len(self.cases)
        return case

    def finish(self) -> None:
        """A random node goes on from run to run, and the candidate sees no rejected inputs."""
        if self.random and self._out_of_step:
            self.runner = self._open(self.runner.runtime)
            for case in self.cases:
                case.values = self.runner.run(case.feeds, self.task.policy.timeout)
                case.feeds |= {name: case.values[name] for name in self.starts}

    def _open(self, runtime: type[Session]) -> Runner:
        return Runner(runtime, self._marked, [*self.watched, *self.branches.probes.outputs])

    def _first_runner(self) -> Runner:
        try:
            return self._open(OrtSession)
        except Refused as refusal:
            with suppress(Refused):
                return self._open(ReferenceSession)
            raise CannotVerify(f"onnxruntime can't load the original: {refusal}") from refusal


def _bytes_of(values: Values) -> int:
    return sum(getattr(value, "nbytes", 0) for value in values.values())


def analyzed(model: Model) -> Model:
    analysis = Analysis(model)
    analysis.run()
    if analysis.lessons:
        analysis.run()  # now the inputs' shapes say what the operators demand of them
    return model


def pinned_feeds(model: Model, policy: Policy) -> Values:
    pins = {}
    for value in model.graph.inputs:
        if value.name in policy.pinned_values:
            array = np.asarray(as_input(value.name, policy.pinned_values[value.name], value.dtype))
            single = array.size == 1 and value.rank is not None
            pins[value.name] = array.reshape((1,) * (value.rank or 0)) if single else array
    return pins


def _watched(model: Model, random: set[str], shapes: Iterable[Shapes]) -> tuple[list[str], int]:
    """The interior values to compare, and how many more there are than memory allows.

    What follows from weights alone can be as large as they are, and shows in its users.
    """
    varying = dict.fromkeys(model.graph.inputs)
    for node in model.graph.nodes:
        draws = any(value.name in random for value in node.outputs)
        if draws or any(value in varying for value in node.reads()):
            varying.update((value, None) for value in node.outputs if value.name)
    values = [value for value in varying if value.producer and value.container is None]
    sizes = (sizes_given(model.graph.inputs, each) for each in shapes if each)
    total = max((sum(elements(value, assumed) for value in values) for assumed in sizes), default=0)
    stride = math.ceil(max(len(values) / _MAX_WATCHED, total / _MAX_WATCHED_ELEMENTS, 1))
    kept = [v.name for index, v in enumerate(values) if index % stride == 0 or v.name in random]
    return kept, len(values) - len(kept)
