"""Shape arithmetic that depends on the input: each result is computed once, and the short way."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Dim, Shape
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.rules import Rule, rule

_CANDIDATES = 8  # earlier values to try for each question


def shape_rules(model: Model) -> list[Rule]:
    known = _Known(model)

    @rule()
    def share_shape(node: Node, _build: Builder) -> Value | None:
        """An earlier value holds the same numbers, however it got them."""
        if not _is_arithmetic(node):
            return None
        value = node.output
        return known.holding(_numbers(value), value.shape or (), value.dtype, node)

    @rule()
    def shorten_shape(node: Node, build: Builder) -> Value | None:
        """The same numbers, in fewer nodes, from values that are there anyway."""
        if not _is_arithmetic(node):
            return None
        value = node.output
        if value.dtype == dtypes.INT64 and (value.rank or 0) <= 1 and _has_sole_feeder(node):
            shorter = build.if_fewer(value, _Spelling(known, node, build).of(value))
            if shorter is not None:
                return shorter
        known.add(node)
        return None

    return [share_shape, shorten_shape]


def _is_arithmetic(node: Node) -> bool:
    return len(node.outputs) == 1 and node.output.elements is not None and node.op != "Identity"


def _numbers(value: Value) -> Shape:
    return () if value.elements is None else tuple(value.elements.flat)


def _has_sole_feeder(node: Node) -> bool:
    """Only then can anything be saved."""
    return any(
        len(value.uses) == 1 and value.tensor is None and value.producer for value in node.inputs
    )


class _Known:
    """The values met so far, by what they hold and by the sizes that they have."""

    def __init__(self, model: Model) -> None:
        self.index: dict[Hashable, dict[Value, None]] = {}
        for value in model.graph.inputs:
            self._add_tensor(value)

    def add(self, node: Node) -> None:
        value = node.output
        numbers = _numbers(value)
        keys: list[Hashable] = [(numbers, value.shape, value.dtype)]
        if value.dtype == dtypes.INT64 and value.rank == 1:
            keys += [("holds", number) for number in numbers if not isinstance(number, int)]
        if value.dtype == dtypes.INT64 and len(numbers) == 1:
            keys += [("single", atom) for atoms in dims.terms(numbers[0]) for atom in atoms]
        for key in keys:
            self.index.setdefault(key, {})[value] = None
        if node.op == "Shape":
            self._add_tensor(node.inputs[0])

    def find(self, key: Hashable, user: Node) -> Iterator[Value]:
        """Those that `user` may read without making a cycle, the earliest first."""
        entries = self.index.get(key, {})
        for gone in [
            v for v in islice(entries, 4 * _CANDIDATES) if v.producer and not v.producer.alive
        ]:
            del entries[gone]
        for value in list(islice(entries, _CANDIDATES)):
            maker = value.producer
            earlier = maker is None or (maker.alive and maker.position < user.position)
            if earlier and user.graph.sees(value.graph):
                yield value

    def holding(self, numbers: Shape, shape: Shape, dtype: int, user: Node) -> Value | None:
        return next(self.find((numbers, shape, dtype), user), None)

    def _add_tensor(self, value: Value) -> None:
        for size in value.shape or ():
            if not isinstance(size, int) and value.tensor is None:
                self.index.setdefault(("size", size), {})[value] = None


class _Spelling:
    """Builds a list of sizes in front of one node."""

    def __init__(self, known: _Known, node: Node, build: Builder) -> None:
        self.known, self.node, self.build = known, node, build

    def of(self, value: Value) -> Value | None:
        numbers, shape = _numbers(value), value.shape or ()
        whole = self._in_one_node(numbers, shape)
        if whole is not None or len(numbers) < 2:
            return whole
        for tensor in self._lasting(("size", numbers[0])):
            sizes = tensor.shape or ()
            if all(not isinstance(number, int) and number in sizes for number in numbers):
                places = self.build.ints([sizes.index(number) for number in numbers])
                return self.build.Gather(self.build.Shape(tensor), places)
        parts: list[Value | None] = []
        for fixed, group in groupby(numbers, lambda number: isinstance(number, int)):
            run = tuple(group)
            parts += [self.build.ints(run)] if fixed else self._parts(run)
        return None if None in parts else self.build.Concat(*parts, axis=0)

    def _parts(self, run: Shape) -> Sequence[Value | None]:
        singles = [self._existing((number,), (1,)) for number in run]
        if all(single is not None and single.only_user is not self.node for single in singles):
            return singles
        if whole := self._existing(run, (len(run),)) or self._in_one_node(run, (len(run),)):
            return [whole]
        pairs = zip(singles, run, strict=True)
        return [single or self._in_one_node((number,), (1,)) for single, number in pairs]

    def _existing(self, numbers: Shape, shape: Shape) -> Value | None:
        return self.known.holding(numbers, shape, dtypes.INT64, self.node)

    def _lasting(self, key: Hashable) -> list[Value]:
        """Leaves out what only the node itself reads: to use that again would save nothing."""
        return [
            v
            for v in self.known.find(key, self.node)
            if v.only_user is not self.node or not v.producer
        ]

    def _in_one_node(self, numbers: Shape, shape: Shape) -> Value | None:
        first = next((number for number in numbers if not isinstance(number, int)), None)
        if first is None:
            return None
        for tensor in self._lasting(("size", first)) if shape else ():
            if (read := self._read_shape(tensor, numbers)) is not None:
                return read
        for vector in self._lasting(("holds", first)):
            held = _numbers(vector)
            if all(number in held for number in numbers):
                places = np.array([held.index(number) for number in numbers], np.int64)
                return self.build.Gather(vector, places if shape else places.reshape(()))
        return self._computed(first, shape) if len(numbers) == 1 else None

    def _read_shape(self, tensor: Value, numbers: Shape) -> Value | None:
        sizes = tensor.shape or ()
        if sizes == numbers:
            return self.build.Shape(tensor)
        for start in range(len(sizes)) if self.build.opset >= 15 else ():
            if sizes[start : start + len(numbers)] == numbers:
                return self.build.Shape(tensor, start=start, end=start + len(numbers))
        return None

    def _computed(self, number: Dim, shape: Shape) -> Value | None:
        """As a sum, difference or product of two operands."""
        atoms = [atom for monomial in dims.terms(number) for atom in monomial]
        if not dims.is_sized(number):
            return None
        found = (value for atom in atoms for value in self._lasting(("single", atom)))
        for left in dict.fromkeys(value for value in found if value.shape == shape):
            (held,) = _numbers(left)
            if not dims.is_sized(held):
                continue
            ways = ("Add", number - held), ("Sub", held - number)
            for op, needed in (*ways, ("Mul", dims.exact_quotient(number, held))):
                right = None if needed is None else self._operand(needed, shape)
                if right is not None:
                    return self.build.node(op, [left, right]).output
        return None

    def _operand(self, number: Dim, shape: Shape) -> Value | None:
        if isinstance(number, int):
            return self.build.ints(number)
        return self._existing((number,), shape) or self._existing((number,), ())
