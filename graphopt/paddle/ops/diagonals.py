"""Operators that read or fill a diagonal."""

from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, axis_of, rank


def _diagonal(b: Emitter, x: Value, offset: int, first: int, second: int) -> Value:
    """As the last axis."""
    axes = [axis_of(x, first), axis_of(x, second)]
    x = b.Transpose(x, perm=[axis for axis in range(rank(x)) if axis not in axes] + axes)
    x = b.cut(x, abs(offset), axis=rank(x) - (1 if offset > 0 else 2))
    *leading, rows, columns = b.sizes(x)
    count = b.Min(b.vector(rows), b.vector(columns))
    places = b.Mul(b.count_to(count), b.Add(b.vector(columns), 1))
    return b.Gather(b.reshape(x, *leading, b.product([rows, columns])), places, axis=len(leading))


def _matrices(b: Emitter, x: Value, offset: int, fill: float) -> Value:
    """The last axis becomes the diagonal of two."""
    # Each column holds its own element, and the diagonal decides in which row.
    x = b.Pad(x, pads=[max(offset, 0), max(-offset, 0)], axes=[rank(x) - 1])
    columns = b.count_to(b.size(x, -1))
    chosen = b.Equal(b.Add(b.Unsqueeze(columns, axes=[1]), offset), columns)
    return b.where(chosen, b.Unsqueeze(x, axes=[rank(x) - 1]), b.literal(fill, x.dtype))


@converts("diagonal", "trace")
def diagonal(op: Call, b: Emitter) -> Result:
    axes = op.integer("axis1", 0), op.integer("axis2", 1)
    taken = _diagonal(b, op.input("Input"), op.integer("offset", 0), *axes)
    if op.type == "diagonal":
        return taken
    return b.ReduceSum(taken, axes=[rank(taken) - 1], keepdims=0)


@converts("diag_v2")
def to_or_from_diagonal(op: Call, b: Emitter) -> Result:
    x, offset, fill = op.input(), op.integer("offset", 0), op.number("padding_value", 0)
    return _diagonal(b, x, offset, 0, 1) if rank(x) == 2 else _matrices(b, b.flat(x), offset, fill)


@converts("diag_embed")
def embed_diagonal(op: Call, b: Emitter) -> Result:
    y = _matrices(b, op.input("Input"), op.integer("offset", 0), 0)
    places = [axis_of(y, op.integer(name, usual)) for name, usual in (("dim1", -2), ("dim2", -1))]
    order = [axis for axis in range(rank(y)) if axis not in places] + places
    return b.Transpose(y, perm=[order.index(axis) for axis in range(rank(y))])
