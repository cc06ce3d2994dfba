"""Runs one model in a child process, as it is deployed."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from graphopt.io.packing import Packed
from graphopt.ir.proto import ModelProto
from graphopt.measure.worker import Child, Died
from graphopt.measure.worker_main import BrokeDown
from graphopt.runtimes import Mode, Openable, OrtSession, Refused, Session, Values

_T = TypeVar("_T")

FAILURES = (Refused, Died, BrokeDown)


class Remote:
    """Use it as a context manager. Its calls raise FAILURES."""

    def __init__(
        self, model: Openable, runtime: type[Session] = OrtSession, mode: Mode = Mode.DEPLOYED
    ) -> None:
        self._child = Child()
        self._child.hold(runtime, model, mode, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.stop()

    def output(self, name: str, feeds: Values) -> Any:
        return self.call(_output, name, feeds)

    def call(self, function: Callable[..., _T], *arguments: object) -> _T:
        """The function gets the session first."""
        return self._child.call(math.inf, function, *arguments)


def with_outputs(packed: Packed, names: Iterable[str]) -> ModelProto:
    proto = ModelProto.FromString(packed.message)
    present = {output.name for output in proto.graph.output}
    for name in dict.fromkeys(name for name in names if name not in present):
        proto.graph.output.add(name=name)
    return proto


def _output(session: Session, name: str, feeds: Values) -> Any:
    return session.run(feeds, names=[name])[name]
