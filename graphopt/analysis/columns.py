"""Where the columns of a table come from, and what is done to each on its way.

A table is a value whose first axis holds the rows. Its other axes have fixed sizes, and count as
one row of columns.
"""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.attributes import listed
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array

EXTRACTOR, SCALER, IMPUTER, ONE_HOT = facts.ml("ArrayFeatureExtractor Scaler Imputer OneHotEncoder")
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
REALS = (dtypes.FLOAT, dtypes.DOUBLE)
_PICKS = (*facts.VIEWS, EXTRACTOR, "Gather", "Slice", "Split", "Concat")
_REACH = 32  # nodes in a row
_WIDEST = 1 << 24  # columns


class Through(Enum):
    """What to look through, besides the operators that only pick and join columns."""

    SCALERS = auto()  # arithmetic with constants, which keeps or reverses the order of numbers
    CASTS = auto()  # between float and double
    IMPUTERS = auto()
    ONE_HOT = auto()  # if it takes any category
    STRICT_ONE_HOT = auto()  # if it refuses unknown ones


class Step(NamedTuple):
    op: str  # of ARITHMETIC, or Cast or IMPUTER
    numbers: Array  # one for each column, of the type that the step gives

    def apply(self, data: Array) -> Array:
        if self.op == "Cast":
            return data.astype(self.numbers.dtype)
        if self.op == IMPUTER:
            return np.where(np.isnan(data), self.numbers, data)
        return np.asarray(ARITHMETIC[self.op](data, self.numbers))


@dataclass(frozen=True)
class Block:
    """Columns that come from one value in the same way. Each array has an entry for each."""

    source: Value
    columns: Array  # of the source
    places: Array  # among the columns that were asked for
    steps: tuple[Step, ...] = ()
    categories: Array | None = None  # the steps start from 1 where the source is this, else from 0

    @property
    def is_plain(self) -> bool:
        return not self.steps and self.categories is None

    def at(self, chosen: Array) -> "Block":
        steps = tuple(Step(op, numbers[chosen]) for op, numbers in self.steps)
        categories = None if self.categories is None else self.categories[chosen]
        return Block(self.source, self.columns[chosen], self.places[chosen], steps, categories)

    def apply(self, data: Array) -> Array:
        """With the roundings of the model."""
        with np.errstate(all="ignore"):
            for step in self.steps:
                data = step.apply(data)
        return data


def width(value: Value) -> int:
    """0 if it is no table."""
    sizes = dims.static(value.shape[1:]) if value.shape else None
    count = 0 if sizes is None else math.prod(sizes)
    return count if count <= _WIDEST else 0


@dataclass(frozen=True)
class Tracer:
    through: Container[Through] = ()
    dtype: int = dtypes.UNKNOWN  # which sources must have, unless they hold categories
    to_the_end: bool = False  # else a join stays whole, if nothing is gained by opening it

    def trace(self, value: Value, columns: Array, reach: int = _REACH) -> list[Block]:
        whole = [Block(value, columns, np.arange(len(columns)))]
        node = value.made_by(*_PICKS, *ARITHMETIC, SCALER, IMPUTER, ONE_HOT, "Cast")
        if node is None or not reach or not width(value):
            return whole
        if node.op in _PICKS:
            return self._picked(node, value, columns, reach - 1) or whole
        if node.op == ONE_HOT:
            return self._encoded(node, columns) or whole
        return self._stepped(node, columns, reach - 1) or whole

    def _picked(self, node: Node, value: Value, columns: Array, reach: int) -> list[Block]:
        blocks, parts = [], list(origins(node, value, columns))
        for part, places, own in parts:
            found = self.trace(part, own, reach)
            blocks += [replace(block, places=places[block.places]) for block in found]
        if self.to_the_end or not all(block.is_plain for block in blocks):
            return blocks
        if node.op == "Concat":
            is_needed = len(parts) == len(node.inputs) and len({b.source for b in blocks}) > 1
        else:
            is_needed = node.op in facts.VIEWS and any(b.source.rank != 2 for b in blocks)
        return [] if is_needed else blocks

    def _encoded(self, node: Node, columns: Array) -> list[Block]:
        kind = Through.ONE_HOT if node.attrs.get("zeros", 1) else Through.STRICT_ONE_HOT
        categories, data = categories_of(node), node.inputs[0]
        if kind not in self.through or not width(data):
            return []
        if len(set(categories)) * width(data) != width(node.output):
            return []
        # The encoder itself cuts off fractions.
        cast = data.made_by("Cast")
        if (
            cast
            and data.dtype == dtypes.INT64
            and cast.inputs[0].dtype in (*REALS, *dtypes.INDICES)
        ):
            data = cast.inputs[0]
        own, which = np.divmod(columns, len(categories))
        blocks = Tracer(to_the_end=self.to_the_end).trace(data, own)
        return [replace(each, categories=categories[which[each.places]]) for each in blocks]

    def _stepped(self, node: Node, columns: Array, reach: int) -> list[Block]:
        kind = {"Cast": Through.CASTS, IMPUTER: Through.IMPUTERS}.get(node.op, Through.SCALERS)
        data, steps = steps_of(node) if kind in self.through else (node.output, [])
        steps = [Step(op, numbers[columns]) for op, numbers in steps]
        if not steps or not all(map(_keeps_order, steps)):
            return []
        blocks = []
        for block in self.trace(data, columns, reach):
            later = (Step(op, numbers[block.places]) for op, numbers in steps)
            blocks.append(replace(block, steps=(*block.steps, *later)))
        types = {block.source.dtype for block in blocks if block.categories is None}
        return [] if node.output.dtype == self.dtype and types - {self.dtype} else blocks


def categories_of(encoder: Node) -> Array:
    if encoder.inputs[0].dtype == dtypes.STRING:
        return listed(encoder, "cats_strings", str)
    return listed(encoder, "cats_int64s", int)


def steps_of(node: Node) -> tuple[Value, list[Step]]:
    """The data of an operator that treats each column apart, and its steps; none if it has none."""
    data = next((each for each in node.inputs if each.tensor is None), node.output)
    count, dtype = width(node.output), node.output.dtype
    if data.dtype not in REALS or dtype not in REALS or not count or data is node.output:
        return data, []
    if node.op == "Cast":
        return data, [Step("Cast", np.zeros(count, dtypes.NATIVE[dtype]))]
    found = _arguments(node, data) if data.rank == 2 and data.dtype == dtype else []
    if width(data) != count or any(numbers.size not in (1, count) for _, numbers in found):
        return data, []
    return data, [Step(op, np.broadcast_to(numbers.ravel(), count)) for op, numbers in found]


def _arguments(node: Node, data: Value) -> list[Step]:
    if node.op == SCALER:
        return [
            Step("Sub", listed(node, "offset", float)),
            Step("Mul", listed(node, "scale", float)),
        ]
    if node.op == IMPUTER:
        gap = node.attrs.get("replaced_value_float")
        fills_nan = isinstance(gap, float) and math.isnan(gap)
        return [Step(IMPUTER, listed(node, "imputed_value_floats", float))] if fills_nan else []
    if node.op not in ARITHMETIC or len(node.inputs) != 2 or node.attrs or node.output.rank != 2:
        return []
    tensor = node.inputs[node.inputs[0] is data].tensor
    if tensor is None or math.prod(tensor.shape[:-1]) != 1:
        return []
    numbers = tensor.numpy()
    if node.inputs[0] is data or node.op in ("Add", "Mul"):
        return [Step(node.op, numbers)]
    negated = Step("Mul", -np.ones(1, numbers.dtype))
    return [negated, Step("Add", numbers)] if node.op == "Sub" else []


def _keeps_order(step: Step) -> bool:
    """Or reverses it. An infinity times 0, or less itself, would be NaN."""
    is_factor = step.op in ("Mul", "Div")
    return bool(np.isfinite(step.numbers).all() and (not is_factor or step.numbers.all()))


def origins(node: Node, value: Value, columns: Array) -> Iterator[tuple[Value, Array, Array]]:
    """Each input that has some of these columns, their places in `columns`, and its own columns."""
    parts = node.inputs if node.op == "Concat" else node.inputs[:1]
    if not all(map(width, parts)):
        return
    starts = np.cumsum([0, *map(width, parts)])
    grids = [
        start + np.arange(width(part)).reshape(1, *(dims.static((part.shape or ())[1:]) or ()))
        for part, start in zip(parts, starts, strict=False)
    ]
    try:
        picked = _pick(node, value, grids)
    except (IndexError, ValueError):  # an index or an axis is out of range
        return
    if picked is None or picked.size != width(value):
        return
    found = picked.ravel()[columns]
    owners = np.searchsorted(starts, found, "right") - 1
    order = np.argsort(owners, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        owner = owners[places[0]]
        yield parts[owner], places, found[places] - starts[owner]


def _pick(node: Node, value: Value, grids: list[Array]) -> Array | None:
    """What the node makes of one row; None if it also picks among the rows."""
    row = grids[0]
    if node.op in facts.VIEWS:
        return row
    if node.op == "Slice":
        return _sliced(node, row)
    axis = (-1 if node.op == EXTRACTOR else node.attrs.get("axis", 0)) % row.ndim
    if not axis:
        return None
    if node.op == "Concat":
        return np.concatenate(grids, axis)
    if node.op == "Split":
        sizes = dims.static(tuple((each.shape or ())[axis] for each in node.outputs))
        place = node.outputs.index(value)
        return None if sizes is None else np.split(row, np.cumsum(sizes), axis)[place]
    indices = node.inputs[1].array
    if indices is None or (node.op == EXTRACTOR and indices.min() < 0):
        return None
    return np.take(row, indices.ravel(), axis)


def _sliced(node: Node, row: Array) -> Array | None:
    starts, ends, axes = (facts.ints(node, name) for name in ("starts", "ends", "axes"))
    steps = facts.ints(node, "steps", (1,) * len(starts or ()))
    if not (starts and ends and axes and steps) or min(steps) < 1:
        return None
    cuts = [slice(None)] * row.ndim
    for axis, *cut in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(*cut)
    return row[tuple(cuts)] if cuts[0] == slice(None) else None
