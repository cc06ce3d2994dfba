"""The table of converters, and the view that each one has of its operator."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Value
from graphopt.paddle.bindings import Binding, Dense, Lod
from graphopt.paddle.emitter import Emitter, known
from graphopt.paddle.hints import is_harmless
from graphopt.paddle.program import Operator, Reference, Variable, element_type
from graphopt.paddle.state import State

Output = Value | Binding | Sequence[Value | Binding]
Result = Output | Mapping[str, Output] | None  # by slot, unless it is for the main one
Convert = Callable[["Call", Emitter], Result]
F = TypeVar("F", bound=Convert)
B = TypeVar("B")

_CHANNELS_FIRST = ("AnyLayout", "NC", "NCL", "NCW", "NCHW", "NCDHW")
_CHANNELS_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


class Entry(NamedTuple):
    convert: Convert
    out: str  # the main output slot
    lod: str | None  # the input slot whose offsets pass on to a plain Value in the main output


CONVERTERS: dict[str, Entry] = {}


def converts(*types: str, out: str = "Out", lod: str | None = None) -> Callable[[F], F]:
    def register(convert: F) -> F:
        CONVERTERS.update(dict.fromkeys(types, Entry(convert, out, lod)))
        return convert

    return register


class MissingLevels(GraphoptError):
    """An operator needs more levels of offsets than a tensor has. `feed` could supply them."""

    def __init__(self, name: str, feed: str, missing: int) -> None:
        super().__init__(f"{name!r} has too few levels of LoD")
        self.feed, self.missing = feed, missing


class Call:
    """Notes each slot and attribute that is read, so that none is ignored by accident.

    Where a method takes `slots`, the first that is filled overrides the attribute. It may hold
    one tensor for the whole value or one for each element.
    """

    def __init__(self, operator: Operator, state: State) -> None:
        self.operator, self.state, self.type = operator, state, operator.type
        self.version = state.program.version
        self.taken: dict[str, list[Binding]] = {}
        self._seen: set[str] = set()
        self._build = state.build

    def bindings(self, slot: str) -> list[Binding]:
        if slot not in self.taken:
            self.taken[slot] = []
            for name in self.operator.inputs.get(slot, ()):
                self.taken[slot].append(self._distinct(self.state.read(name)))
        return self.taken[slot]

    def all(self, slot: str, kind: type[B]) -> list[B]:
        found: list[B] = [each for each in self.bindings(slot) if isinstance(each, kind)]
        if len(found) != len(self.bindings(slot)):
            raise GraphoptError(f"the input {slot} is the wrong kind of variable")
        return found

    def one(self, slot: str, kind: type[B]) -> B:
        found = self.all(slot, kind)
        if len(found) != 1:
            raise GraphoptError(f"the input {slot} has {len(found)} variables, not one")
        return found[0]

    def inputs(self, slot: str = "X") -> list[Value]:
        return [each.value for each in self.all(slot, Dense)]

    def input(self, slot: str = "X") -> Value:
        return self.one(slot, Dense).value

    def optional(self, slot: str) -> Value | None:
        return self.input(slot) if slot in self.operator.inputs else None

    def lod(self, slot: str = "X", levels: int = 1, index: int = 0) -> Lod:
        """All levels, of which there must be at least this many."""
        dense, name = self.all(slot, Dense)[index], self.operator.inputs[slot][index]
        if len(dense.lod) < levels:
            raise MissingLevels(name, dense.feed, levels - len(dense.lod))
        return dense.lod

    def with_lod(self, value: Value, slot: str = "X") -> Dense:
        source = self.all(slot, Dense)[0]
        return Dense(value, source.lod, source.feed)

    def with_lod_of_rows(self, value: Value, slot: str = "X") -> Dense:
        """Passes the offsets on if `value` has as many rows as the input."""
        before = self.inputs(slot)[0].shape
        same = before and value.shape and before[0] == value.shape[0]
        return self.with_lod(value, slot) if same else Dense(value)

    def wants(self, slot: str) -> bool:
        """Whether anything reads this output."""
        return any(self.state.readers[name] for name in self.operator.outputs.get(slot, ()))

    def output_count(self, slot: str = "Out") -> int:
        return len(self.operator.outputs[slot])

    def declared(self, slot: str = "Out") -> Variable:
        """The first variable of an input or output slot."""
        names = self.operator.inputs | self.operator.outputs
        return self.state.program.variables[names[slot][0]]

    def declared_type(self, slot: str = "Out") -> int:
        return element_type(self.declared(slot).dtype)

    def has(self, name: str, *slots: str) -> bool:
        """Whether it is given, and not as an empty list."""
        tensors = self._tensors(name, slots)
        if tensors is None:
            return bool(self.operator.attrs.get(name, []) != [])
        return any(tensor.shape != (0,) for tensor in tensors)

    def attr(self, name: str, default: Any = None, *slots: str) -> Any:
        """With no default it is required. If it comes as tensors, they must be constant."""
        tensors = self._tensors(name, slots)
        if tensors is None:
            value = self.operator.attrs.get(name, default)
            if value is None:
                raise GraphoptError(f"the attribute {name} is missing")
            return value
        if not self.is_fixed(name, *slots):
            raise GraphoptError(f"{name} is computed at run time, which is not supported")
        return [number for tensor in tensors for number in known(tensor) or ()]

    def is_fixed(self, name: str, *slots: str) -> bool:
        return all(known(tensor) is not None for tensor in self._tensors(name, slots) or ())

    def numbers(self, name: str, default: Any = None, *slots: str) -> list[Any]:
        value = self.attr(name, default, *slots)
        numbers = list(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(number, int | float) for number in numbers):
            raise self.unsupported(name)
        return numbers

    def number(self, name: str, default: float | None = None, *slots: str) -> float:
        (number,) = self.numbers(name, default, *slots)
        return float(number)

    def integers(self, name: str, default: Any = None, *slots: str) -> list[int]:
        return [int(number) for number in self.numbers(name, default, *slots)]

    def integer(self, name: str, default: int | None = None, *slots: str) -> int:
        (number,) = self.integers(name, default, *slots)
        return number

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def choice(self, name: str, options: Collection[Any], default: Any = None) -> Any:
        value = self.attr(name, default)
        if value not in list(options):
            raise self.unsupported(name)
        return value

    def channels_last(self, name: str) -> bool:
        return self.choice(name, _CHANNELS_FIRST + _CHANNELS_LAST, "NCHW") in _CHANNELS_LAST

    def dtype(self, name: str = "dtype", default: int | None = None) -> int:
        """Paddle writes -1 for the default."""
        code = self.integer(name, -1)
        return default if code == -1 and default is not None else element_type(code)

    def vector(self, name: str, *slots: str) -> Value:
        """As an int64 tensor of rank 1."""
        return self._build.vector(*(self._tensors(name, slots) or self.integers(name)))

    def scalar(self, name: str, dtype: int, default: float | None = None, *slots: str) -> Value:
        """As a tensor of rank 0."""
        if self.is_fixed(name, *slots):
            (number,) = self.numbers(name, default, *slots)
            return self._build.literal(number, dtype)
        (tensor,) = self._tensors(name, slots) or []
        return self._build.cast(self._build.scalar(tensor), dtype)

    def ignore(self, *names: str) -> None:
        """These attributes or slots make no difference to the result."""
        self._seen.update(names)

    def unsupported(self, name: str) -> GraphoptError:
        return GraphoptError(f"{name}={self.operator.attrs.get(name)!r} is not supported")

    def require_all_read(self) -> None:
        for name, value in self.operator.attrs.items():
            if name not in self._seen and not is_harmless(name, value):
                raise self.unsupported(name)
        for slot in self.operator.inputs:
            if slot not in self.taken and slot not in self._seen:
                raise GraphoptError(f"the input {slot} is not supported")

    def _tensors(self, name: str, slots: Sequence[str]) -> list[Value] | None:
        self.ignore(name, *slots)
        attr = self.operator.attrs.get(name)
        filled = next((slot for slot in slots if slot in self.operator.inputs), None)
        if filled is None and isinstance(attr, Reference):
            filled = f"@{name}"
            self.taken[filled] = [self.state.read(each) for each in attr.names]
        return None if filled is None else self.inputs(filled)

    def _distinct(self, binding: Binding) -> Binding:
        """In x * x each operand has a gradient of its own, so each needs a Value of its own."""
        if not (self.state.trains and isinstance(binding, Dense)):
            return binding
        if not any(binding in earlier for earlier in self.taken.values()):
            return binding
        return Dense(self._build.Identity(binding.value), binding.lod, binding.feed)
