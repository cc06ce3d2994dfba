"""What conversions cost, and which change of cost is a gain."""

import math
from operator import add, sub
from typing import NamedTuple

from graphopt.ir import dims
from graphopt.ir.dims import Atom, Dim, Kind, Symbol
from graphopt.ir.graph import Value
from graphopt.passes.variable_format.layouts import shape_of

_TYPICAL_SIZE = 256  # stands in for a size that is only known at run time


class Cost(NamedTuple):
    """In order of weight. The first two leave out what only a training step runs."""

    inference_elements: int = 0
    inference_nodes: int = 0
    elements: int = 0  # that Transposes move
    nodes: int = 0
    broken_fusions: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return self if other is FREE else Cost._make(map(add, self, other))

    def minus(self, other: "Cost") -> "Cost":
        return self if other is FREE else Cost._make(map(sub, self, other))

    @property
    def is_gain(self) -> bool:
        """Whether this change makes something better and nothing worse. Inference comes first."""
        counted = (*self[:2], self.broken_fusions) if any(self[:2]) else self[2:]
        return max(counted) <= 0 and min(counted) < 0


FREE = Cost()


def work(elements: int, nodes: int, at_inference: bool) -> Cost:
    return Cost(elements * at_inference, nodes * at_inference, elements, nodes)


def estimated_size(value: Value) -> int:
    size = _volume(value)
    maker = value.producer
    # An unknown size must not make a part look larger than the whole, or the reverse.
    if maker is not None and maker.inputs and maker.inputs[0].shape is not None:
        if maker.op in ("Slice", "Split"):
            return min(size, _volume(maker.inputs[0]))
        if maker.op in ("Pad", "Tile", "Expand") and dims.static(value.shape) is None:
            return max(size, _volume(maker.inputs[0]))
    return size


def _volume(value: Value) -> int:
    return math.prod(max(_estimate(size), 1) for size in shape_of(value))


def _estimate(dim: Dim) -> int:
    if isinstance(dim, int):
        return dim
    return sum(n * math.prod(map(_estimate_atom, atoms)) for atoms, n in dim.terms.items())


def _estimate_atom(atom: Atom) -> int:
    if isinstance(atom, Symbol):
        return _TYPICAL_SIZE
    args = [_estimate(arg) for arg in atom.args]
    if atom.kind == Kind.QUOTIENT:
        return args[0] // max(args[1], 1)
    if atom.kind in (Kind.IS_ZERO, Kind.IS_NEGATIVE):
        return 0
    return min(args) if atom.kind == Kind.MINIMUM else max(args)
