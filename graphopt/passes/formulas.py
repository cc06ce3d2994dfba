"""Large patterns, written as formulas.

    x = Variable()
    GELU = x * 0.5 * (1 + Op("Erf", x / math.sqrt(2)))

A formula matches its operands in any order and grouping, with its numbers wherever an exporter has
put them, and with widening casts between. A part that stands twice must be one value of the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from graphopt.ir.graph import Node, Value
from graphopt.passes.scalars import lines, multiples, near


class Number:
    """Any scalar constant, as a factor or an addend, which may be omitted. See `Match.notes`."""


class Match(NamedTuple):
    """The value that was last matched is `scale` times its formula."""

    scale: float
    parts: Mapping[Formula, tuple[Value, float]]  # each is that value, up to that scale
    notes: Mapping[object, Any]

    def value(self, part: Formula) -> Value:
        return self.parts[part][0]

    def node(self, part: Op) -> Node:
        node = self.value(part).producer
        assert node is not None
        return node

    def at(self, scale: float) -> Match:
        return Match(scale, self.parts, self.notes)

    def noting(self, key: object, fact: object) -> Iterator[Match]:
        """Gives nothing if another part has noted otherwise."""
        if self.notes.get(key, fact) == fact:
            yield Match(self.scale, self.parts, {**self.notes, key: fact})


class Formula:
    def match(self, node: Node) -> Match | None:
        """The first way in which the node computes some multiple of this formula."""
        return next(self.fit_node(node.output, Match(1, {}, {})), None)

    def match_exactly(self, node: Node) -> Match | None:
        return next(self.ways(node), None)

    def ways(self, node: Node) -> Iterator[Match]:
        """Each way in which the node computes just this formula."""
        found = self.fit_node(node.output, Match(1, {}, {}))
        return (way for way in found if near(way.scale, 1, node.output.dtype))

    def fit(self, value: Value, found: Match) -> Iterator[Match]:
        """Each way to extend `found` so that the value is a multiple of this part."""
        bound = found.parts.get(self)
        for base, scale in multiples(value):
            if bound is None:
                for way in self.fit_node(base, found):
                    yield Match(
                        way.scale * scale, {**way.parts, self: (base, way.scale)}, way.notes
                    )
            elif base is bound[0]:
                yield found.at(scale * bound[1])

    def fit_exactly(self, value: Value, found: Match) -> Iterator[Match]:
        return (way for way in self.fit(value, found) if near(way.scale, 1, value.dtype))

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        """As `fit`, with no scalar in front. This is what a new kind of formula defines."""
        raise NotImplementedError

    def as_product(self) -> _Product:
        return _Product(((self, 1),))

    def __add__(self, other: Formula | Number | float) -> Formula:
        return _Sum(self, other) if isinstance(other, Formula) else _Shifted(self, other)

    def __mul__(self, other: Formula | Number | float) -> Formula:
        if isinstance(other, Number):
            return _Scaled(self, other)
        a = self.as_product()
        b = other.as_product() if isinstance(other, Formula) else _Product((), other)
        return _Product(a.factors + b.factors, a.coefficient * b.coefficient)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Formula:
        return self * -1

    def __sub__(self, other: Formula) -> Formula:
        return self + -other

    def __truediv__(self, other: Formula | float) -> Formula:
        return self * other**-1

    def __pow__(self, exponent: float) -> Formula:
        own = self.as_product()
        factors = own.factors * int(exponent) if exponent > 1 else _raised(own.factors, exponent)
        return _Product(factors, own.coefficient**exponent)

    def __or__(self, other: Formula) -> Formula:
        """Either one."""
        return _Either(self, other)


class Variable(Formula):
    """Any value."""

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        yield found.at(1)


class Op(Formula):
    """A node with these inputs, which passes the test `where`."""

    def __init__(
        self, op: str, *inputs: Formula, where: Callable[[Node], object] = lambda _: True
    ) -> None:
        self.op, self.inputs, self.where = op, inputs, where

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        node = value.made_by(self.op)
        if node is not None and len(node.inputs) == len(self.inputs) and self.where(node):
            yield from self._fit_inputs(node, 0, found)

    def _fit_inputs(self, node: Node, place: int, found: Match) -> Iterator[Match]:
        if place == len(self.inputs):
            yield found.at(1)
            return
        for way in self.inputs[place].fit_exactly(node.inputs[place], found):
            yield from self._fit_inputs(node, place + 1, way)


@dataclass(eq=False)
class _Either(Formula):
    first: Formula
    second: Formula

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        for side in (self.first, self.second):
            yield from side.fit(value, found)


@dataclass(eq=False)
class _Scaled(Formula):
    formula: Formula
    factor: Number

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        for way in self.formula.fit(value, found):
            yield from way.at(1).noting(self.factor, way.scale)


@dataclass(eq=False)
class _Shifted(Formula):
    formula: Formula
    addend: Number | float

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        for source, factor, shift in lines(value):
            for way in self.formula.fit(source, found) if factor else ():
                scale = factor * way.scale
                if isinstance(self.addend, Number):
                    yield from way.at(scale).noting(self.addend, shift / scale)
                elif near(shift, scale * self.addend, value.dtype):
                    yield way.at(scale)


@dataclass(eq=False)
class _Sum(Formula):
    first: Formula
    second: Formula

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        node = value.made_by("Add", "Sub")
        if node is None:
            return
        terms = (node.inputs[0], 1), (node.inputs[1], 1 if node.op == "Add" else -1)
        for (a, sign), (b, other_sign) in (terms, terms[::-1]):
            for one in self.first.fit(a, found):
                for both in self.second.fit(b, one):
                    if near(sign * one.scale, other_sign * both.scale, value.dtype):
                        yield both.at(sign * one.scale)


_Factors = tuple[tuple[Formula, float], ...]  # each with its exponent; x ** 2 is x twice


@dataclass(eq=False)
class _Product(Formula):
    factors: _Factors
    coefficient: float = 1

    def as_product(self) -> _Product:
        return self

    def fit_node(self, value: Value, found: Match) -> Iterator[Match]:
        fit = _fit_factors if _is_single(self.factors) else _fit_factors_to_node
        return (way.at(way.scale / self.coefficient) for way in fit(self.factors, value, found))


def _is_single(factors: _Factors) -> bool:
    return len(factors) == 1 and factors[0][1] == 1


def _raised(factors: _Factors, exponent: float) -> _Factors:
    return tuple((factor, power * exponent) for factor, power in factors)


def _fit_factors(factors: _Factors, value: Value, found: Match) -> Iterator[Match]:
    if _is_single(factors):
        yield from factors[0][0].fit(value, found)
        return
    for base, scale in multiples(value):
        yield from (way.at(way.scale * scale) for way in _fit_factors_to_node(factors, base, found))


def _fit_factors_to_node(factors: _Factors, value: Value, found: Match) -> Iterator[Match]:
    node = value.made_by("Mul", "Div", "Pow", "Sqrt", "Reciprocal")
    if node is None:
        return
    if (power := _as_power(node)) is not None:
        base, coefficient, exponent = power
        rooted = _root(factors, exponent)
        for way in _fit_factors(rooted, base, found) if rooted else ():
            if way.scale > 0 or exponent == int(exponent):
                yield way.at(coefficient * way.scale**exponent)
    elif node.op != "Pow":
        sign = 1 if node.op == "Mul" else -1
        for left, right in _splits(factors):
            for one in _fit_factors(left, node.inputs[0], found):
                for both in _fit_factors(_raised(right, sign), node.inputs[1], one):
                    yield both.at(one.scale * both.scale**sign)


def _as_power(node: Node) -> tuple[Value, float, float] | None:
    """(x, k, n), for a node that gives k * x ** n."""
    if node.op in ("Sqrt", "Reciprocal"):
        return node.inputs[0], 1, 0.5 if node.op == "Sqrt" else -1
    x, constant = node.inputs if node.op == "Pow" else node.inputs[::-1]
    if node.op == "Mul" or not constant.scalar or (constant.rank or 0) > (x.rank or 0):
        return None
    return (x, 1, constant.scalar) if node.op == "Pow" else (x, constant.scalar, -1)


def _root(factors: _Factors, exponent: float) -> _Factors:
    """The factors of which these are that power; none if that would lose a sign."""
    if exponent == -1 or (len(factors) == 1 and abs(factors[0][1]) == abs(exponent) == 0.5):
        return _raised(factors, 1 / exponent)
    return factors[:1] if len(factors) == exponent and len(set(factors)) == 1 else ()


def _splits(factors: _Factors) -> Iterator[tuple[_Factors, _Factors]]:
    """Each way to deal the factors to two operands."""
    seen = set()
    for sides in product((True, False), repeat=len(factors)):
        left = tuple(each for each, side in zip(factors, sides, strict=True) if side)
        if 0 < len(left) < len(factors) and left not in seen:
            seen.add(left)
            yield left, tuple(each for each, side in zip(factors, sides, strict=True) if not side)
