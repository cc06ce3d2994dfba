"""Numbers for the sizes that are only known at run time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from graphopt.ir import dims, facts
from graphopt.ir.dims import Atom, Dim, Kind, Symbol
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Value

Assumed = Mapping[Atom, int]  # numbers for some of the sizes that are only known at run time

TYPICAL_SIZE = 64  # stands in for each of the others
_MOST_OPEN_SIZES = 2  # of one tensor; any further ones are likely a batch or a leftover 1
_USUAL_LENGTH = 256
_USUAL_SAMPLES = 16000  # of a sound, which its first layers shorten some hundred times
_FRONT_END = 32  # values between a sound and its first layer
_MOST_GUESSES = 32  # that rest on each other
_NOTHING: Assumed = {}


def sizes_given(inputs: Iterable[Value], shapes: Mapping[str, Sequence[int]]) -> Assumed:
    """What the inputs' open sizes come to, if they have these shapes."""
    sizes = (zip(v.shape or (), shapes.get(v.name, ()), strict=False) for v in inputs)
    return {atom: n for pairs in sizes for size, n in pairs if (atom := dims.as_atom(size))}


def usual_sizes(inputs: Iterable[Value]) -> Assumed:
    """A batch of one, with long sequences and large images, as models are served on a CPU."""
    assumed: dict[Atom, int] = {}
    for value in inputs:
        shape = value.shape or ()
        if 0 < len(shape) < 4 and (length := dims.as_atom(shape[-1])) and _is_sound(value):
            assumed[length] = _USUAL_SAMPLES
        is_batched = len(shape) > 2 or dims.static(shape[1:]) is None
        for axis, atom in enumerate(map(dims.as_atom, shape)):
            if atom is not None and (axis or is_batched):
                assumed.setdefault(atom, _USUAL_LENGTH if axis else 1)
    return assumed


def _is_sound(given: Value) -> bool:
    """Whether its first layer is a convolution along the one axis of a single channel."""
    reached = [given]
    for value in islice(reached, _FRONT_END):
        for user in value.uses:
            if user.op == "Conv" and not user.suspect:
                weight = user.inputs[1].shape or ()
                return user.attrs.get("group", 1) == 1 and set(weight[1:-1]) == {1}
            if not facts.has(user, Trait.LAYER):
                reached += [each for each in user.outputs if each.dtype == given.dtype]
    return False


def typical_shape(value: Value, assumed: Assumed = _NOTHING) -> tuple[int, ...]:
    """With no size below 1; that of a scalar if not even the rank is known."""
    shape = value.shape or ()
    atoms = enumerate(map(dims.as_atom, shape))
    unknown = [axis for axis, atom in atoms if _is_open(atom, assumed)]
    surplus = unknown[:-_MOST_OPEN_SIZES]
    sizes = (1 if axis in surplus else number_for(size, assumed) for axis, size in enumerate(shape))
    return tuple(max(size, 1) for size in sizes)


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


def number_for(dim: Dim, assumed: Assumed) -> int:
    return dim if isinstance(dim, int) else _number(dim, assumed, {})


def _is_open(atom: Atom | None, assumed: Assumed) -> bool:
    return isinstance(atom, Symbol) and atom not in assumed and atom.about is None


def _volume(value: Value, assumed: Assumed) -> int:
    return math.prod(typical_shape(value, assumed))


def _number(dim: Dim, assumed: Assumed, guessed: dict[Symbol, int]) -> int:
    terms = dims.terms(dim).items()
    return sum(n * math.prod(_atom(a, assumed, guessed) for a in atoms) for atoms, n in terms)


def _atom(atom: Atom, assumed: Assumed, guessed: dict[Symbol, int]) -> int:
    if atom in assumed:
        return assumed[atom]
    if isinstance(atom, Symbol):
        if atom.about is not None and atom not in guessed and len(guessed) < _MOST_GUESSES:
            guessed[atom] = TYPICAL_SIZE  # ends a circle
            guessed[atom] = _number(atom.about, assumed, guessed)
        return guessed.get(atom, TYPICAL_SIZE)
    args = [_number(arg, assumed, guessed) for arg in atom.args]
    if atom.kind == Kind.QUOTIENT:
        return args[0] // max(args[1], 1)
    if atom.kind in (Kind.IS_ZERO, Kind.IS_NEGATIVE):
        return 0
    return min(args) if atom.kind == Kind.MINIMUM else max(args)
