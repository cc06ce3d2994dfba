"""The one estimate of what a graph costs to run. It counts the elements that are touched."""

import math
from collections.abc import Iterable, Mapping, Sequence

from graphopt.ir import dims
from graphopt.ir.dims import Atom, Dim, Kind, Symbol
from graphopt.ir.graph import Value

Assumed = Mapping[Atom, int]  # numbers for some of the sizes that are only known at run time

TYPICAL_SIZE = 64  # stands in for each of the others
_MOST_OPEN_SIZES = 2  # of one tensor; any further ones are likely a batch or a leftover 1
_NOTHING: Assumed = {}


def sizes_given(inputs: Iterable[Value], shapes: Mapping[str, Sequence[int]]) -> Assumed:
    """What the inputs' open sizes come to, if they have these shapes."""
    sizes = (zip(v.shape or (), shapes.get(v.name, ()), strict=False) for v in inputs)
    return {atom: n for pairs in sizes for size, n in pairs if (atom := dims.as_atom(size))}


def elements(value: Value, assumed: Assumed = _NOTHING) -> int:
    """How many a value typically holds; 1 if not even its rank is known."""
    size, maker = _volume(value, assumed), value.producer
    # An unknown size must not make a part look larger than the whole, or the reverse.
    if maker is not None and maker.inputs and maker.inputs[0].shape is not None:
        if maker.op in ("Slice", "Split"):
            return min(size, _volume(maker.inputs[0], assumed))
        if maker.op in ("Pad", "Tile", "Expand") and dims.static(value.shape) is None:
            return max(size, _volume(maker.inputs[0], assumed))
    return size


def _volume(value: Value, assumed: Assumed) -> int:
    shape = value.shape or ()
    atoms = [atom for size in shape if isinstance(atom := dims.as_atom(size), Symbol)]
    surplus = max(sum(atom not in assumed for atom in atoms) - _MOST_OPEN_SIZES, 0)
    whole = math.prod(max(_estimate(size, assumed), 1) for size in shape)
    return int(whole // TYPICAL_SIZE**surplus)


def _estimate(dim: Dim, assumed: Assumed) -> int:
    if isinstance(dim, int):
        return dim
    terms = dim.terms.items()
    return sum(n * math.prod(_estimate_atom(a, assumed) for a in atoms) for atoms, n in terms)


def _estimate_atom(atom: Atom, assumed: Assumed) -> int:
    if isinstance(atom, Symbol):
        return assumed.get(atom, TYPICAL_SIZE)
    args = [_estimate(arg, assumed) for arg in atom.args]
    if atom.kind == Kind.QUOTIENT:
        return args[0] // max(args[1], 1)
    if atom.kind in (Kind.IS_ZERO, Kind.IS_NEGATIVE):
        return 0
    return min(args) if atom.kind == Kind.MINIMUM else max(args)
