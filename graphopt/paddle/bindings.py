"""What a Paddle variable stands for while a program is converted."""

from collections import ChainMap
from dataclasses import dataclass

from graphopt.ir.dims import Dim
from graphopt.ir.graph import Value

Lod = tuple[Value, ...]  # the offsets of each level, outermost first


@dataclass(frozen=True)
class Dense:
    """A tensor, which is a ragged batch if it has offsets."""

    value: Value
    lod: Lod = ()
    feed: str = ""  # the feed that the offsets come from, or would if it had any


@dataclass(frozen=True)
class RankTable:
    order: Value  # the sequences, longest first
    lengths: Value  # in that order
    lod: Lod  # of the ranked tensor, down to the ranked level


@dataclass(frozen=True)
class Steps:
    """The array whose entry t has item t of each sequence. An entry is made when it is read."""

    source: Dense
    table: RankTable


@dataclass(frozen=True)
class TensorType:
    """What holds for all tensors that a variable, or an array's entry, may be."""

    dtype: int
    shape: tuple[Dim | None, ...]
    levels: int


@dataclass(frozen=True)
class TensorArray:
    """ONNX sequences: of the entries, then of their lengths at each level. At first, none."""

    sequences: tuple[Value, ...] = ()
    entry: TensorType | None = None


Binding = Dense | RankTable | Steps | TensorArray
Scope = ChainMap[str, Binding]
