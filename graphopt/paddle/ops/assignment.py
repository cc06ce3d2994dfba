"""Operators that overwrite chosen elements, or add to them."""

from functools import reduce

from graphopt.ir import dtypes
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, axis_of, rank
from graphopt.paddle.ops.creation import listed_values
from graphopt.paddle.ops.indexing import window

_REDUCTIONS = {
    "assign": "none",
    "add": "add",
    "mul": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


@converts("set_value", lod="Input")
def set_value(op: Call, b: Emitter) -> Result:
    """The same window of a tensor of positions says where the values go."""
    x, dropped = op.input("Input"), op.integers("decrease_axes", [])
    op.ignore("dtype", "shape")
    values = b.cast(op.optional("ValueTensor") or listed_values(op, b, x.dtype), x.dtype)
    if not op.has("axes") and not op.has("none_axes"):
        op.ignore("starts", "ends", "steps")
        return b.reshape_like(b.Expand(values, b.Shape(x)), x)
    places = window(op, b, b.reshape_like(b.count_to(b.Size(x)), x), "steps", dropped)
    places = b.Squeeze(places, axes=dropped) if dropped else places
    places = b.unsqueeze(places, op.integers("none_axes", []))
    values = b.flat(b.Expand(values, b.Shape(places)))
    return b.reshape_like(b.ScatterElements(b.flat(x), b.flat(places), values), x)


@converts("put_along_axis", out="Result")
def put_along_axis(op: Call, b: Emitter) -> Result:
    x, index, axis = op.input("Input"), op.input("Index"), op.integer("Axis")
    reduction = _REDUCTIONS[op.choice("Reduce", _REDUCTIONS, "assign")]
    values = b.Expand(op.input("Value"), b.Shape(index))
    if not op.flag("Include_self", True) and reduction != "none":
        # A maximum or minimum may start from any of its own values.
        neutral = {"add": 0, "mul": 1}.get(reduction)
        start = values if neutral is None else b.full_like(neutral, values)
        x = b.ScatterElements(x, index, start, axis=axis)
    return b.ScatterElements(x, index, values, axis=axis, reduction=reduction)


@converts("scatter")
def scatter(op: Call, b: Emitter) -> Result:
    """Without `overwrite`, a chosen row becomes the sum of its updates."""
    x, rows, updates = op.input(), b.flat(op.input("Ids")), op.input("Updates")
    updates = b.unsqueeze(updates, range(rank(x) - rank(updates)))
    if op.flag("overwrite", True):
        return b.scatter_rows(x, rows, updates, "none")
    return b.scatter_rows(
        b.scatter_rows(x, rows, b.full_like(0, updates), "none"), rows, updates, "add"
    )


@converts("scatter_nd_add")
def scatter_add(op: Call, b: Emitter) -> Result:
    return b.add_at(op.input(), b.cast(op.input("Index"), dtypes.INT64), op.input("Updates"))


@converts("index_add", lod="X")
def index_add(op: Call, b: Emitter) -> Result:
    axis = axis_of(op.input(), op.integer("axis", 0))
    x, updates = (b.move_axis(op.input(slot), axis, 0) for slot in ("X", "AddValue"))
    return b.move_axis(b.scatter_rows(x, b.flat(op.input("Index")), updates, "add"), 0, axis)


@converts("index_put", out="out")
def index_put(op: Call, b: Emitter) -> Result:
    """The indices are for the first axes, and a mask stands for the places where it is true."""
    x, indices, adds = op.input("x"), op.inputs("indices"), op.flag("accumulate")
    values = b.cast(op.input("value"), x.dtype)
    if [index.dtype for index in indices] == [dtypes.BOOL] and set(values.shape or ()) <= {1}:
        mask, value = b.aligned(indices[0], 0, rank(x)), b.scalar(values)
        return b.where(mask, b.Add(x, value) if adds else value, x)
    columns = []
    for index in indices:
        if index.dtype == dtypes.BOOL:
            columns += [b.pick(b.NonZero(index), axis) for axis in range(rank(index))]
        else:
            columns.append(b.cast(index, dtypes.INT64))
    widest = reduce(lambda first, second: b.Expand(first, b.Shape(second)), columns)
    spread = (b.Expand(column, b.Shape(widest)) for column in columns)
    places = b.Concat(*(b.Unsqueeze(each, axes=[-1]) for each in spread), axis=-1)
    sizes = [*b.sizes(widest), *b.sizes(x, len(columns))]
    values = b.reshape(b.Expand(values, b.vector(*sizes)), *sizes)
    return b.add_at(x, places, values) if adds else b.ScatterND(x, places, values)
