"""What an edit would save or add, in nodes and in bytes."""

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Model, Node, Value
from graphopt.ir.tensor import LARGE, Tensor

_LOOKAHEAD = 64  # nodes; beyond that an edit has paid off anyway
_SLACK = 64  # bytes that an edit may always add: about what a node takes
_PER_NAME = 12  # bytes around it, with its share of the operator or the tensor's header
_LEAST_PER_ITEM = 2  # bytes, in an attribute's list
_SLACK_FOR_TARGET = 256  # a fused operator may need several views around it
_EDIT_SHARE = 1 / 2048  # of the weights, for one edit
_TOTAL_SHARE, _TOTAL_SLACK = 0.015, 3072  # for all edits; the contract allows 2% and 4 KiB
_LARGEST_FOLD = 256 << 20  # for a runtime that computes no constants
_SHARE_FOR_TARGET = 0.08  # more, for edits that save time; the contract allows 10% in all


def freed_by(
    replaced: Iterable[Value], kept: Container[Value] = (), most: float = _LOOKAHEAD
) -> tuple[list[Node], list[Value]]:
    """The nodes and constants that would go if nothing used these values any more."""
    pending = list(replaced)
    gone, lost = set(pending), Counter[Value]()
    nodes: dict[Node, None] = {}
    constants: list[Value] = []
    while pending and len(nodes) < most:
        value = pending.pop()
        node = value.producer
        if value.tensor is not None:
            constants.append(value)
        elif node is not None and node not in nodes:
            if any((each.uses and each not in gone) or each in kept for each in node.outputs):
                continue
            nodes[node] = None
            for given in dict.fromkeys(node.inputs):
                lost[given] += 1
                is_loose = lost[given] == len(given.uses) and given not in kept
                if given is not ABSENT and is_loose and given not in gone:
                    gone.add(given)
                    pending.append(given)
    return list(nodes), constants


class Budget:
    """Keeps the file from growing. The limit per edit is what binds, and a rerun has the same."""

    def __init__(self, model: Model, has_target: bool = False, must_fold: bool = False) -> None:
        self.model, self.has_target, self.must_fold = model, has_target, must_fold
        self.left_for_speed = 0
        self.per_edit = _SLACK
        self.left: int | None = None

    def measure(self) -> None:
        tensors = [v.tensor or v.default for v in self.model.values()]
        size = sum(tensor.nbytes for tensor in tensors if tensor is not None)
        size += _LEAST_PER_ITEM * attribute_items(self.model.walk())
        self.per_edit = (_SLACK_FOR_TARGET if self.has_target else _SLACK) + int(size * _EDIT_SHARE)
        if self.left is None:
            self.left = _TOTAL_SLACK + int(size * _TOTAL_SHARE)
            if self.has_target:
                size += _wiring(self.model.walk())
                self.left_for_speed = int(size * _SHARE_FOR_TARGET)

    def growth(self, added: int, replaced: Collection[Value]) -> int | None:
        """By how much `added` bytes of constants would grow the file; None if by too much."""
        if added <= _SLACK // 2:
            return 0
        if self.must_fold and added <= _LARGEST_FOLD and all(map(_is_foldable, replaced)):
            return 0
        nodes, constants = freed_by(replaced)
        growth = _growth(added, nodes, constants)
        if growth and any(map(_is_quantized, constants)):
            return None
        return growth if self._affords(growth) else None

    def growth_for_speed(
        self, added: int, nodes: Collection[Node], replaced: Mapping[Value, Value]
    ) -> int | None:
        """The same, for an edit that saves time. For a target, that may add many nodes."""
        freed = freed_by(replaced, set(replaced.values()), math.inf)
        wiring = _wiring(nodes) - _wiring(freed[0])
        if not self.has_target:
            growth = _growth(added, *freed)
            # Only --tune adds nodes here, and they count toward the total alone.
            total = growth + max(wiring, 0) * (len(nodes) > len(freed[0]))
            return total if self._affords(growth) and total <= (self.left or 0) else None
        growth = _growth(added + wiring - attribute_bytes(freed[0]), (), freed[1])
        return growth if growth <= max(self.left_for_speed, self.left or 0) else None

    def spend(self, growth: int, for_speed: bool = False) -> None:
        if for_speed and growth <= self.left_for_speed:
            self.left_for_speed -= growth
        else:
            self.left = (self.left or 0) - growth

    def _affords(self, growth: int) -> bool:
        return growth <= min(self.per_edit, self.left or 0)


def _is_quantized(value: Value) -> bool:
    return value.tensor is not None and value.dtype == dtypes.INT8 and value.tensor.nbytes >= LARGE


def _is_foldable(value: Value) -> bool:
    inputs = value.producer.inputs if value.producer else ()
    return all(each.tensor is not None or each is ABSENT for each in inputs)


def _wiring(nodes: Iterable[Node]) -> int:
    """About what these nodes take in a file, apart from the numbers of their constants."""
    values = (value for node in nodes for value in (*node.inputs, *node.outputs))
    return sum(len(value.name) + _PER_NAME for value in values)


def _growth(added: int, nodes: Collection[Node], constants: Iterable[Value]) -> int:
    freed = sum(value.tensor.stored_bytes for value in constants if value.tensor is not None)
    freed += sum(len(v.name) for node in nodes for v in (*node.inputs, *node.outputs))
    return max(0, added - freed - attribute_bytes(nodes))


def attribute_bytes(nodes: Iterable[Node]) -> int:
    """Of those nodes whose attributes hold their weights."""
    return sum(map(_list_bytes, _lists(nodes)))


def attribute_items(nodes: Iterable[Node]) -> int:
    return sum(map(len, _lists(nodes)))


def _lists(nodes: Iterable[Node]) -> Iterator[tuple[Any, ...]]:
    for node in nodes:
        for given in node.attrs.values() if facts.has(node, Trait.TABULAR) else ():
            if isinstance(given, Tensor | tuple) and given:
                yield given if isinstance(given, tuple) else (given,)


def _list_bytes(items: tuple[Any, ...]) -> int:
    """Each item has a tag, and a whole number takes a byte for each seven bits."""
    if isinstance(items[0], Tensor):
        return sum(each.nbytes for each in items)
    if isinstance(items[0], str):
        return 2 * len(items) + sum(map(len, items))
    if not isinstance(items[0], int):
        return 5 * len(items)
    numbers = np.array(items, np.int64).view(np.uint64)
    steps = 1 << np.arange(7, 64, 7, dtype=np.uint64)
    return 2 * len(items) + int(np.searchsorted(steps, numbers, "right").sum())
