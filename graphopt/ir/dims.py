"""Symbolic integers: polynomials over unknown sizes. Equal forms mean equal numbers.

Nothing here guesses. A question that can't be proved is answered with "no".
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from itertools import product
from typing import TypeAlias


class Kind(IntEnum):
    QUOTIENT = 1
    BROADCAST = 2
    MINIMUM = 3
    MAXIMUM = 4
    IS_ZERO = 5
    IS_NEGATIVE = 6


class Symbol:
    """An unknown integer. `low` and `equals` tighten as operators that must succeed are seen."""

    __slots__ = ("about", "equals", "label", "low", "serial", "sized")
    weight = 1

    def __init__(self, serial: int, low: float, label: str = "") -> None:
        self.serial, self.low, self.label = serial, low, label
        self.sized = low >= 0  # a size or a truth value, not any integer from the data
        self.equals: Dim | None = None
        self.about: Dim | None = None  # what it usually is: for estimates, and never for proofs

    def __hash__(self) -> int:
        return self.serial

    def __str__(self) -> str:
        return self.label or "?"


class Term:
    """A function of dimensions that no polynomial spells."""

    __slots__ = ("_hash", "args", "kind", "sized", "weight")

    def __init__(self, kind: Kind, args: tuple[Dim, ...]) -> None:
        self.kind, self.args = kind, args
        self.weight: int = 1 + sum(map(weight, args))
        self.sized: bool = kind >= Kind.IS_ZERO or all(map(is_sized, args))
        self._hash = hash((kind.value, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and (self.kind, self.args) == (other.kind, other.args)

    @property
    def low(self) -> float:
        lows = [lower_bound(arg) for arg in self.args]
        if self.kind == Kind.QUOTIENT:
            if isinstance(self.args[1], int) and lows[0] > -math.inf:
                return lows[0] // self.args[1]
            return 0 if lows[0] >= 0 else -math.inf
        if self.kind == Kind.BROADCAST:
            # A size above 1 can only meet itself or 1; an empty one makes the result empty.
            return max(lows) if min(lows) >= 1 or max(lows) > 1 else 0
        if self.kind == Kind.MINIMUM:
            return min(lows)
        return max(lows) if self.kind == Kind.MAXIMUM else 0

    def __str__(self) -> str:
        return "?"


Atom: TypeAlias = Symbol | Term
Monomial: TypeAlias = tuple[Atom, ...]


class Poly:
    """A sum of products of atoms that is not a plain integer."""

    __slots__ = ("_hash", "terms", "weight")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self.weight: int = sum(atom.weight for monomial in terms for atom in monomial)
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Poly) and self._hash == other._hash and self.terms == other.terms
        )

    def __add__(self, other: Dim) -> Dim:
        return _sum([*self.terms.items(), *terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        pairs = product(self.terms.items(), terms(other).items())
        return _sum((tuple(sorted(a + b, key=hash)), m * n) for (a, m), (b, n) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __str__(self) -> str:
        parts = [
            "*".join(([str(factor)] if factor != 1 or not atoms else []) + sorted(map(str, atoms)))
            for atoms, factor in self.terms.items()
        ]
        text = "+".join(sorted(parts, reverse=True)).replace("+-", "-")
        return "?" if "?" in text else text

    __repr__ = __str__


Dim: TypeAlias = int | Poly
Shape: TypeAlias = tuple[Dim, ...]


def terms(dim: Dim) -> dict[Monomial, int]:
    if isinstance(dim, Poly):
        return dim.terms
    return {(): dim} if dim else {}


def _sum(parts: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, factor in parts:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Poly(total) if any(total) else total.get((), 0)


def of(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def as_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` is, with no factor and nothing added."""
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def weight(dim: Dim) -> int:
    return dim.weight if isinstance(dim, Poly) else 0


def is_sized(dim: Dim) -> bool:
    """Whether it is made of sizes and modest factors alone, so that it can't overflow."""
    return all(
        abs(factor) < 2**31 and all(atom.sized for atom in atoms)
        for atoms, factor in terms(dim).items()
    )


def add_up(sizes: Iterable[Dim]) -> Dim:
    """As `sum`, but in one step, however many symbols there are."""
    return _sum(term for size in sizes for term in terms(size).items())


def volume(shape: Iterable[Dim]) -> Dim:
    return math.prod(shape)


def static(shape: Iterable[Dim] | None) -> tuple[int, ...] | None:
    """The sizes, if all of them are plain integers."""
    if shape is None:
        return None
    given = tuple(shape)
    sizes = tuple(dim for dim in given if isinstance(dim, int))
    return sizes if len(sizes) == len(given) else None


def lower_bound(dim: Dim) -> float:
    if not isinstance(dim, Poly):
        return dim
    lows = {atom: atom.low for monomial in dim.terms for atom in monomial}
    if -math.inf in lows.values():
        return -math.inf
    if min(lows.values()) >= 0 and all(n > 0 for atoms, n in dim.terms.items() if atoms):
        return sum(n * math.prod(lows[atom] for atom in atoms) for atoms, n in dim.terms.items())
    # Write each atom as its bound plus something that is not negative: n*n - n >= 0 for n >= 1.
    shifted: Dim = 0
    for atoms, factor in dim.terms.items():
        shifted += factor * volume(of(atom) + int(lows[atom]) for atom in atoms)
    rising = all(factor > 0 for atoms, factor in terms(shifted).items() if atoms)
    return terms(shifted).get((), 0) if rising else -math.inf


def at_least(dim: Dim, bound: Dim) -> bool:
    return lower_bound(dim - bound if bound != 0 else dim) >= 0


def positive(dim: Dim) -> bool:
    return lower_bound(dim) >= 1


def differ(a: Dim, b: Dim) -> bool:
    return positive(a - b) or positive(b - a)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with a == q * b, if there is one."""
    if b == 0:
        return None
    quotient: Dim = 0
    lead, lead_factor = _leading(b)
    while a != 0:
        atoms, factor = _leading(a)
        rest = Counter(atoms)
        rest.subtract(lead)
        if factor % lead_factor or any(count < 0 for count in rest.values()):
            return None
        step = _sum([(tuple(sorted(rest.elements(), key=hash)), factor // lead_factor)])
        quotient, a = quotient + step, a - step * b
    return quotient


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(terms(dim).items(), key=lambda term: (len(term[0]), [hash(a) for a in term[0]]))


def floor_divide(a: Dim, b: Dim) -> Dim:
    """Floor of a / b, for a positive b."""
    if not isinstance(b, int):
        exact = exact_quotient(a, b)
        return of(Term(Kind.QUOTIENT, (a, b))) if exact is None else exact
    if isinstance(a, int):
        return a // b
    whole = _sum((atoms, n // b) for atoms, n in a.terms.items() if n % b == 0 or not atoms)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    inner = as_atom(rest - offset)
    if isinstance(inner, Term) and inner.kind == Kind.QUOTIENT and isinstance(inner.args[1], int):
        # Strided layers nest floors; one floor keeps them comparable.
        return whole + floor_divide(inner.args[0] + offset * inner.args[1], inner.args[1] * b)
    return whole + of(Term(Kind.QUOTIENT, (rest, b)))


def _operands(kind: Kind, *given: Dim) -> set[Dim]:
    found: set[Dim] = set()
    for dim in given:
        atom = as_atom(dim)
        found.update(atom.args if isinstance(atom, Term) and atom.kind == kind else [dim])
    return found


def _combine(kind: Kind, operands: set[Dim]) -> Dim:
    if len(operands) == 1:
        return operands.pop()
    return of(Term(kind, tuple(sorted(operands, key=hash))))


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a):
        return a
    return b if at_least(a, b) else _combine(Kind.MINIMUM, _operands(Kind.MINIMUM, a, b))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    return b if at_least(b, a) else _combine(Kind.MAXIMUM, _operands(Kind.MAXIMUM, a, b))


def broadcast(*given: Dim) -> Dim:
    """The size that these sizes broadcast to, given that they do."""
    distinct = [size for size in dict.fromkeys(given) if size != 1]
    fixed = [size for size in distinct if isinstance(size, int)]
    if fixed or len(distinct) <= 1:
        return (fixed or distinct or [1])[0]
    sizes = _operands(Kind.BROADCAST, *distinct)
    return _combine(Kind.BROADCAST, {size for size in sizes if not _caps(size, sizes)})


def _caps(size: Dim, others: set[Dim]) -> bool:
    """Whether `size` is min(n, k) with n among the others: past a k above 1, they would clash."""
    atom = as_atom(size)
    if not isinstance(atom, Term) or atom.kind != Kind.MINIMUM:
        return False
    limits = [arg for arg in atom.args if arg not in others]
    return len(limits) < len(atom.args) and all(at_least(limit, 2) for limit in limits)


def is_equal(a: Dim, b: Dim) -> Dim:
    """1 or 0, or a term for the comparison."""
    if a == b or differ(a, b):
        return int(a == b)
    return of(Term(Kind.IS_ZERO, tuple(sorted((a - b, b - a), key=hash))))


def is_less(a: Dim, b: Dim) -> Dim:
    """1 or 0, or a term for the comparison."""
    if at_least(a, b):
        return 0
    return 1 if positive(b - a) else of(Term(Kind.IS_NEGATIVE, (a - b,)))
