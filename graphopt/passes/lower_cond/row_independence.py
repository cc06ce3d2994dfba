"""Proves that a side of a row-wise conditional computes each row from that row alone."""

from collections.abc import Callable

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.ir.kernels import slice_arguments


def keeps_rows_apart(side: Graph) -> bool:
    """The side must be sorted and inferred."""
    if not side.inputs or not all(value.shape for value in side.inputs):
        return False
    count = (side.inputs[0].shape or ())[0]
    outer_sizes = {size for value in side.captures() for size in value.shape or ()}
    outer_sizes.update(size for value in side.inputs for size in (value.shape or ())[1:])

    def has_rows(value: Value) -> bool:
        if not value.shape or value.shape[0] != count:
            return False
        return all(isinstance(size, int) or size in outer_sizes for size in value.shape[1:])

    rows = set(side.inputs)  # row i follows from row i of the inputs
    sizes: set[Value] = set()  # computed from shapes, so they may hold the number of rows
    for node in side.nodes:
        if rows.isdisjoint(node.reads()) and sizes.isdisjoint(node.reads()):
            continue
        if node.op == "Shape" or (rows.isdisjoint(node.inputs) and node.op not in _TAKES_SHAPE):
            sizes.update(node.outputs)
            continue
        data = node.inputs[:-1] if node.op in _TAKES_SHAPE else node.inputs
        proof = _PROOFS.get(node.op)
        if proof is None or not sizes.isdisjoint(data) or not all(map(has_rows, node.outputs)):
            return False
        if not rows.isdisjoint(node.inputs[len(data) :]) or not proof(node, data, rows):
            return False
        rows.update(node.outputs)
    return rows.issuperset(side.outputs)


def _broadcast(node: Node, data: list[Value], rows: set[Value]) -> bool:
    """Rows must meet rows, and all else must be the same for each row."""
    rank = node.output.rank or 0
    return all(
        value.rank == rank
        if value in rows
        else value.shape is not None and (len(value.shape) < rank or value.shape[0] == 1)
        for value in data
        if value is not ABSENT
    )


def _first_alone(_node: Node, data: list[Value], rows: set[Value]) -> bool:
    return data[0] in rows and rows.isdisjoint(data[1:])


def _spares_first_axis(axes_of: Callable[[Node], tuple[int, ...] | None]) -> "_Proof":
    def proof(node: Node, data: list[Value], rows: set[Value]) -> bool:
        axes, rank = axes_of(node), data[0].rank or 1
        if not axes or not _first_alone(node, data, rows):
            return False
        return all(axis % rank for axis in axes)

    return proof


def _sliced_axes(node: Node) -> tuple[int, ...]:
    return tuple(axis for axis, *_ in slice_arguments(node) or ())


def _transpose(node: Node, _data: list[Value], _rows: set[Value]) -> bool:
    return (facts.permutation(node) or (1,))[0] == 0


def _concat(node: Node, data: list[Value], rows: set[Value]) -> bool:
    return rows.issuperset(data) and node.attrs["axis"] % (node.output.rank or 1) != 0


def _product(node: Node, data: list[Value], rows: set[Value]) -> bool:
    if data[0] not in rows or data[1] in rows or node.attrs.get("transA"):
        return False
    return (data[0].rank or 0) > 1 and data[1].rank == 2 and _broadcast(node, data[2:], rows)


_Proof = Callable[[Node, list[Value], set[Value]], bool]
_TAKES_SHAPE = facts.ops_with(Trait.TAKES_SHAPE)
_PROOFS: dict[str, _Proof] = {
    **dict.fromkeys((*facts.ELEMENTWISE, "Expand", "ConstantOfShape"), _broadcast),
    **dict.fromkeys(facts.VIEWS, _first_alone),
    **dict.fromkeys(facts.REDUCTIONS, _spares_first_axis(lambda node: facts.ints(node, "axes"))),
    **dict.fromkeys(
        ("Softmax", "LogSoftmax"), _spares_first_axis(lambda node: (node.attrs.get("axis", 1),))
    ),
    **dict.fromkeys(facts.MATRIX_PRODUCTS, _product),
    "Gather": _spares_first_axis(lambda node: (node.attrs.get("axis", 0),)),
    "Slice": _spares_first_axis(_sliced_axes),
    "Transpose": _transpose,
    "Concat": _concat,
}
