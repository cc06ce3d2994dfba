"""Where the batch lies in each value, and the edits that let it have any size.

Shapes are still those of the fixed batch. What is computed from them stays as it was, too, so
that each row gets what the original gave it; only the nodes that need the true size are told it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from graphopt.analysis.freed_sizes import Freed
from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Dim, Shape
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter


class Prevented(Exception):
    """The message goes on from the name of the node."""

    def __init__(self, node: Node, why: str = "works across the rows of the batch") -> None:
        super().__init__(why)
        self.node = node


class Place(NamedTuple):
    """The axis is `outer` x batch x the rest, in this order."""

    axis: int
    outer: Dim = 1


class Batch:
    def __init__(self, rewriter: Rewriter, freed: list[Freed]) -> None:
        self.rewriter, self.first, self.size = rewriter, freed[0], freed[0].size
        self.places = {each.value: Place(each.axis) for each in freed}

    def rows(self, build: Builder, near: Value, each: int = 1) -> Value:
        """`each` times the true size of the batch, as a list of one number."""
        axis = self.places[near].axis
        size = shape_of(near)[axis]
        if not isinstance(size, int) or size == 0:
            near, axis, size = self.first.value, self.first.axis, self.size
        rows = build.Gather(build.Shape(near), build.ints([axis]))
        if size // self.size == each:
            return rows
        if size != self.size:
            rows = build.Div(rows, build.ints([size // self.size]))
        return rows if each == 1 else build.Mul(rows, build.ints([each]))

    def set_input(self, node: Node, index: int, value: Value) -> None:
        self.rewriter.set_inputs(node, [*node.inputs[:index], value, *node.inputs[index + 1 :]])

    def repeat(self, node: Node, index: int, place: Place) -> None:
        """An operand without the batch, but as long as one that has it, is given to each row."""
        value, axis = node.inputs[index], place.axis
        near = next(operand for operand in node.inputs if operand in self.places)
        if place.outer != 1 or (self.size > 1 and not _is_uniform(value, axis, self.size)):
            raise Prevented(node, f"takes {value.name!r}, which is made for a batch of {self.size}")
        shape = shape_of(value, node)
        with self.rewriter.edit("free_batch", node) as build:
            if self.size > 1:
                share = dims.floor_divide(shape[axis], self.size)
                value = build.Slice(value, starts=[0], ends=[share], axes=[axis])
            ones = build.ints([1] * len(shape))
            repeats = with_entries(build, ones, len(shape), {axis: self.rows(build, near)})
            self.set_input(node, index, build.Tile(value, repeats))


def shape_of(value: Value, user: Node | None = None) -> Shape:
    if value.shape is None:
        node = user or value.producer
        assert node is not None
        raise Prevented(node, f"has a value of unknown rank, {value.name!r}")
    return value.shape


def with_entries(
    build: Builder, sizes: Value, length: int, entries: Mapping[int, Value | int]
) -> Value:
    """A list of sizes, with other numbers at some of its places."""
    parts = []
    for index in range(length):
        part = entries[index] if index in entries else build.Gather(sizes, build.ints([index]))
        parts.append(build.ints([part]) if isinstance(part, int) else part)
    return build.Concat(*parts, axis=0)


def _is_uniform(value: Value, axis: int, rows: int) -> bool:
    shape = value.shape or ()
    if not shape or not isinstance(shape[axis], int):
        return False
    if expand := value.made_by("Expand"):
        source, from_end = expand.inputs[0].shape, axis - len(shape)
        return source is not None and (len(source) < -from_end or source[from_end] == 1)
    if value.tensor is None:
        return value.made_by("ConstantOfShape") is not None
    by_row = value.tensor.numpy().swapaxes(0, axis).reshape(rows, -1)
    return bool((by_row == by_row[0]).all())
