"""A Paddle program, whichever file format it came from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes

DENSE, ARRAY = 7, 13  # the kinds of variables that hold one tensor, and a list of them
GRADIENT = "@GRAD"
_DTYPES = {
    0: dtypes.BOOL,
    1: dtypes.INT16,
    2: dtypes.INT32,
    3: dtypes.INT64,
    4: dtypes.FLOAT16,
    5: dtypes.FLOAT,
    6: dtypes.DOUBLE,
    20: dtypes.UINT8,
    21: dtypes.INT8,
}
# What Python raises where a damaged program holds something else than its format promises.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def element_type(code: int) -> int:
    """The ONNX type for Paddle's number."""
    if code not in _DTYPES:
        raise GraphoptError(f"Paddle's data type {code} is not supported")
    return _DTYPES[code]


@dataclass
class Variable:
    """As declared: a size of -1 is unknown, and only a feed's sizes can be trusted."""

    name: str
    kind: int = DENSE
    dtype: int = 5  # Paddle's number
    shape: tuple[int, ...] = ()
    lod_level: int = 0
    persistable: bool = False


class Reference(NamedTuple):
    """An attribute whose value is in variables: one for the whole, or one for each element."""

    names: tuple[str, ...]


@dataclass(eq=False)
class Operator:
    """Slots map to names of variables, and an empty one is left out."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)

    def reads(self) -> list[str]:
        references = [attr.names for attr in self.attrs.values() if isinstance(attr, Reference)]
        return [name for names in (*self.inputs.values(), *references) for name in names]

    def writes(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    def all_reads(self) -> list[str]:
        """With those of its blocks."""
        return [name for inner in self.walk() for name in inner.reads()]

    def all_writes(self) -> list[str]:
        """With what its blocks write outside themselves."""
        return self.writes() + [name for block in self.blocks for name in block.outer_writes()]

    def walk(self) -> Iterator[Operator]:
        """This operator, then those of its blocks."""
        yield self
        for block in self.blocks:
            yield from block.walk()


def assignment(source: str, target: str) -> Operator:
    return Operator("assign", {"X": [source]}, {"Out": [target]})


@dataclass
class Block:
    operators: list[Operator] = field(default_factory=list)
    own: frozenset[str] = frozenset()  # the variables that don't outlive the block

    def walk(self) -> Iterator[Operator]:
        return (inner for operator in self.operators for inner in operator.walk())

    def outer_writes(self) -> list[str]:
        """The variables of enclosing blocks that this one writes, at any depth."""
        names = (name for operator in self.operators for name in operator.all_writes())
        return [name for name in dict.fromkeys(names) if name not in self.own]


@dataclass
class Program:
    main: Block
    variables: dict[str, Variable]  # of all blocks
    version: tuple[int, ...]  # major and minor, of the Paddle that saved it

    def parameters(self) -> list[Variable]:
        """In the order of a combined parameter file."""
        declared = (self.variables[name] for name in sorted(self.variables))
        return [each for each in declared if each.persistable and each.kind == DENSE]

    def trains(self) -> bool:
        return any(GRADIENT in slot for operator in self.main.walk() for slot in operator.inputs)
