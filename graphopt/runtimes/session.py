"""What every runtime does: open a model, and run it."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from graphopt.ir.proto import ModelProto

Values = dict[str, Any]  # arrays; lists and dicts for sequences and maps

_OUT_OF_MEMORY = ("bad_alloc", "Failed to allocate", "MemoryError")
_LONGEST_CAUSE = 300


@dataclass(frozen=True)
class Openable:
    content: Path | bytes  # a binary ONNX file, or what one would hold
    folder: str = ""  # where the external data of such bytes is

    def whole(self) -> Any:
        """The model with its external data inside, for a runtime that can't find that."""
        import onnx

        if isinstance(self.content, Path):
            return onnx.load(self.content, format="protobuf")
        proto = onnx.load_from_string(self.content)
        onnx.load_external_data_for_model(proto, self.folder)
        return proto

    def interface(self) -> tuple[list[str], list[str]]:
        """The names of the inputs that have no default, and of the outputs."""
        content = self.content.read_bytes() if isinstance(self.content, Path) else self.content
        graph = ModelProto.FromString(content).graph
        weights = {each.name for each in graph.initializer}
        inputs = [each.name for each in graph.input if each.name not in weights]
        return inputs, [each.name for each in graph.output]


class Mode(Enum):
    DEPLOYED = auto()  # as users run it: with the runtime's own optimizations
    PLAIN = auto()  # each node as the model spells it
    REPRODUCIBLE = auto()  # plain, on one thread, so that no sum depends on the machine's cores


class RunFailed(Exception):
    """Any way in which running a model gives no answer."""


class Refused(RunFailed):
    """The runtime can't load a model, or can't run it on these inputs."""

    def __init__(self, cause: str, out_of_resources: bool = False) -> None:
        long = len(cause) > _LONGEST_CAUSE
        super().__init__(f"{cause[:140]} ... {cause[-155:]}" if long else cause)
        self.out_of_resources = out_of_resources


class Session(ABC):
    """Opening and running raise Refused. Either may also crash; see `measure.worker`."""

    name: str  # that of its target, and of the extra that installs it
    module: str
    optimizes = True  # whether the mode makes a difference
    inputs: list[str]  # with those that have a default
    outputs: list[str]
    _noise = ""  # a pattern for what its errors have around the cause

    def __init__(self, model: Openable, mode: Mode = Mode.DEPLOYED, threads: int = 1) -> None:
        """`threads` is for a deployed model; with 0, the runtime chooses."""
        self.threads = threads
        self.prepare()  # failing to import the runtime is no refusal of the model
        with self._refusing():
            self._open(model, mode)

    def run(
        self, feeds: Mapping[str, Any], seconds: float = math.inf, names: Sequence[str] = ()
    ) -> Values:
        """The named outputs, or all. Feeds that the model has no input for are left out."""
        taken = {name: feeds[name] for name in self.inputs if name in feeds}
        wanted = list(dict.fromkeys(names or self.outputs))
        with self._refusing():
            return dict(zip(wanted, self._run(wanted, taken, seconds), strict=True))

    def repeater(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        """One run on these feeds, with little of our own time around it. It may raise anything."""
        return lambda: self.run(feeds)

    @classmethod
    def is_installed(cls) -> bool:
        return find_spec(cls.module) is not None

    @classmethod
    def absence(cls) -> str:
        return f"{cls.name} is not installed; `pip install 'graphopt[{cls.name}]'` adds it"

    @classmethod
    def version(cls) -> str:
        cls.prepare()
        return str(import_module(cls.module).__version__).partition("-")[0]

    @classmethod
    def channel_block(cls) -> int | None:
        """How many channels of an image it keeps together on this processor, if it can tell."""
        return None

    @classmethod
    def conformed(cls, result: Any, example: Any) -> Any:
        """Undoes what the runtime does to the type and shape of every result."""
        return result

    @classmethod
    def prepare(cls) -> None:
        """Import the runtime, if it is one that needs importing."""
        return

    @classmethod
    def profile(cls, model: Openable, feeds: Values, runs: int, threads: int) -> dict[str, float]:
        """The seconds that one run spends in each kind of operator, if the runtime can tell."""
        return {}

    def unreadable(self) -> set[str]:
        """The outputs whose type it can't hand over."""
        return set()

    @abstractmethod
    def _open(self, model: Openable, mode: Mode) -> None: ...

    @abstractmethod
    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]: ...

    def _refusal(self, message: str) -> Refused:
        return Refused(re.sub(self._noise, "", message).strip())

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # runtimes raise classes of every kind
            if any(sign in repr(error) for sign in _OUT_OF_MEMORY):
                raise Refused("it needs too much memory", out_of_resources=True) from error
            raise self._refusal(" ".join(str(error).split()) or type(error).__name__) from error
