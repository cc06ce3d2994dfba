"""Decides a condition from its symbolic value and from the Ifs around it."""

import math
from collections.abc import Sequence
from itertools import product

from graphopt.ir import dims, dtypes
from graphopt.ir.dims import Atom, Dim, Kind, Term
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.shapes import items
from graphopt.passes.lower_cond.branches import is_if

Assumption = tuple[Value, bool]  # a condition, and what it came to

_MAX_CASES = 512
# In terms of Less: whether the operands are swapped, and whether the result is negated.
_ORDERINGS = {
    "Less": (False, False),
    "Greater": (True, False),
    "LessOrEqual": (True, True),
    "GreaterOrEqual": (False, True),
}


def known_outcome(node: Node, assumed: Sequence[Assumption] = ()) -> bool | None:
    """Which way the If goes whenever it runs, if that can be proved."""
    condition, truth = node.inputs[0], _truth(node.inputs[0])
    if isinstance(truth, int):
        return bool(truth)
    given = [*assumed, *assumptions_in(node.graph)]
    root, flipped = _without_negations(condition)
    for other, outcome in given:
        other_root, other_flipped = _without_negations(other)
        if other_root is root:
            return outcome ^ flipped ^ other_flipped
    if truth is None or not given:
        return None
    premises = [(_truth(other), outcome) for other, outcome in given]
    return _implied(truth, [(each, outcome) for each, outcome in premises if each is not None])


def assumptions_in(graph: Graph) -> list[Assumption]:
    """What the enclosing Ifs have found by the time that this graph runs."""
    found = []
    while (owner := graph.owner) is not None:
        if is_if(owner):
            found.append((owner.inputs[0], graph is owner.attrs["then_branch"]))
        graph = owner.graph
    return found


def _truth(condition: Value) -> Dim | None:
    root, flipped = _without_negations(condition)
    # The analysis orders sizes alone, as a difference of other integers could overflow.
    if (node := root.made_by(*_ORDERINGS)) is not None:
        swapped, negated = _ORDERINGS[node.op]
        a, b = map(_only_item, node.inputs[::-1] if swapped else node.inputs)
        if a is not None and b is not None:
            return 1 - dims.is_less(a, b) if negated ^ flipped else dims.is_less(a, b)
    return _only_item(condition) if condition.dtype == dtypes.BOOL else None


def _only_item(value: Value) -> Dim | None:
    known = items(value)
    return known[0] if known is not None and len(known) == 1 else None


def _without_negations(condition: Value) -> tuple[Value, bool]:
    flipped = False
    while (node := condition.made_by("Not", "Identity")) is not None:
        condition, flipped = node.inputs[0], flipped ^ (node.op == "Not")
    return condition, flipped


def _implied(truth: Dim, premises: list[tuple[Dim, bool]]) -> bool | None:
    """Try each case: a truth value is a polynomial in flags and in comparisons with numbers.

    The quantities compared are taken to be independent. That adds cases, so it only proves less.
    """
    polynomials = [truth, *(each for each, _ in premises)]
    atoms = {atom: None for each in polynomials for atoms in dims.terms(each) for atom in atoms}
    tests = {atom: _as_test(atom) for atom in atoms}
    points: dict[Dim, set[int]] = {}
    for quantity, sign, offset, _ in tests.values():
        edge = -sign * offset
        points.setdefault(quantity, set()).update((edge - 1, edge, edge + 1))
    choices = [[n for n in near if n >= dims.lower_bound(q)] for q, near in points.items()]
    if not 0 < math.prod(map(len, choices)) <= _MAX_CASES:
        return None
    outcomes = set()
    for numbers in product(*choices):
        case = dict(zip(points, numbers, strict=True))
        holds = {}
        for atom, (quantity, sign, offset, kind) in tests.items():
            number = sign * case[quantity] + offset
            holds[atom] = number == 0 if kind == Kind.IS_ZERO else number < 0
        if all(_evaluate(each, holds) == outcome for each, outcome in premises):
            outcomes.add(_evaluate(truth, holds))
    return outcomes.pop() if len(outcomes) == 1 else None


def _as_test(atom: Atom) -> tuple[Dim, int, int, Kind]:
    """The atom says that `sign * quantity + offset` is zero, or that it is negative."""
    if not isinstance(atom, Term) or atom.kind not in (Kind.IS_ZERO, Kind.IS_NEGATIVE):
        return dims.of(atom), -1, 0, Kind.IS_NEGATIVE
    terms = dims.terms(atom.args[0])
    offset = terms.get((), 0)
    sign = 1 if terms[max(filter(None, terms), key=hash)] > 0 else -1
    return (atom.args[0] - offset) * sign, sign, offset, atom.kind


def _evaluate(truth: Dim, holds: dict[Atom, bool]) -> bool:
    terms = dims.terms(truth).items()
    return bool(sum(factor for atoms, factor in terms if all(holds[atom] for atom in atoms)))
