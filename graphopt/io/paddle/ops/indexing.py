"""Operators that read or overwrite chosen elements."""

from graphopt.io.paddle.bindings import TensorArray
from graphopt.io.paddle.call import Call, Result, converts
from graphopt.io.paddle.emitter import END, Emitter, axis_of, known, rank
from graphopt.io.paddle.ops.arrays import slice_array
from graphopt.io.paddle.ops.creation import listed_values
from graphopt.ir import dtypes
from graphopt.ir.graph import Value

_REDUCTIONS = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul"}


@converts("lookup_table", "lookup_table_v2", lod="Ids")
def lookup(op: Call, b: Emitter) -> Result:
    op.ignore("is_sparse", "remote_prefetch", "epmap", "table_names", "height_sections")
    op.ignore("trainer_id", "grad_inplace", "slot", "entry", "table_class")
    table, ids = op.input("W"), b.cast(op.input("Ids"), dtypes.INT64)
    if op.type == "lookup_table":
        ids = b.Squeeze(ids, axes=[rank(ids) - 1])
    # Paddle rejects a negative id, which Gather would count from the end.
    count = b.size(table, 0)
    rows = b.Gather(table, b.Where(b.Less(ids, 0), count if isinstance(count, int) else END, ids))
    if (padding := op.integer("padding_idx", -1)) != -1:
        rows = b.Where(b.Unsqueeze(b.Equal(ids, padding), axes=[rank(ids)]), 0, rows)
    mark = op.operator.inputs["W"][0], op.flag("is_distributed")
    op.converter.lookups[op.operator.outputs["Out"][0]] = mark
    return rows


def _window(op: Call, b: Emitter, x: Value, step_name: str, dropped: list[int]) -> Value:
    axes = [axis_of(x, axis) for axis in op.integers("axes")]
    if not axes:
        return x

    def given(name: str) -> Value:
        return op.vector(name, f"{name.title()}Tensor", f"{name.title()}TensorList")

    starts, ends, steps = given("starts"), given("ends"), given(step_name) if step_name else None
    # x[-1] arrives as x[-1:0].
    if dropped and -1 in (known(starts) or [-1]):
        single = b.constant([axis in dropped for axis in axes])
        ends = b.Where(b.And(b.And(single, b.Equal(starts, -1)), b.Equal(ends, 0)), END, ends)
    # Going backwards, Paddle 2 takes an end of -1 to lie before the first element.
    if steps and min(known(steps) or [-1]) < 0 and op.converter.program.major_version == 2:
        ends = b.Where(b.And(b.Less(steps, 0), b.Equal(ends, -1)), -END, ends)
    return b.Slice(x, starts=starts, ends=b.vector(ends), axes=axes, steps=steps)


@converts("slice", "strided_slice")
def slice_of(op: Call, b: Emitter) -> Result:
    op.ignore("infer_flags")
    if op.type == "slice" and isinstance(op.bindings("Input")[0], TensorArray):
        return slice_array(op, b)
    x = op.input("Input")
    dropped = [axis_of(x, axis) for axis in op.integers("decrease_axis", [])]
    part = _window(op, b, x, "" if op.type == "slice" else "strides", dropped)
    return op.with_lod_of_rows(b.Squeeze(part, axes=dropped) if dropped else part, "Input")


@converts("set_value", lod="Input")
def set_value(op: Call, b: Emitter) -> Result:
    """The same window of a tensor of positions says where the values go."""
    x, dropped = op.input("Input"), op.integers("decrease_axes", [])
    places = _window(op, b, b.reshape_like(b.count_to(b.Size(x)), x), "steps", dropped)
    places = b.Squeeze(places, axes=dropped) if dropped else places
    places = b.unsqueeze(places, op.integers("none_axes", []))
    op.ignore("dtype", "shape")
    values = op.optional("ValueTensor") or listed_values(op, b, x.dtype)
    values = b.flat(b.Expand(b.cast(values, x.dtype), b.Shape(places)))
    return b.reshape_like(b.ScatterElements(b.flat(x), b.flat(places), values), x)


@converts("crop", "crop_tensor")
def crop(op: Call, b: Emitter) -> Result:
    """A size of -1 takes all the rest."""
    x, model = op.input(), op.optional("Y")
    sizes = b.Shape(model) if model else op.vector("shape", "Shape", "ShapeTensor")
    op.ignore("shape")
    shifted = op.has("offsets", "Offsets", "OffsetsTensor")
    starts = op.vector("offsets", "Offsets", "OffsetsTensor") if shifted else b.ints([0] * rank(x))
    ends = b.Where(b.Less(sizes, 0), END, b.Add(starts, sizes))
    return b.Slice(x, starts=starts, ends=b.vector(ends), axes=list(range(rank(x))))


def _row_numbers(b: Emitter, index: Value) -> Value:
    """Paddle takes them as a column too."""
    return b.flat(index) if rank(index) == 2 else index


@converts("gather")
def gather(op: Call, b: Emitter) -> Result:
    op.ignore("overwrite")
    rows = _row_numbers(b, op.input("Index"))
    return b.Gather(op.input(), rows, axis=op.integer("axis", 0, "Axis"))


@converts("index_select")
def index_select(op: Call, b: Emitter) -> Result:
    taken = b.Gather(op.input(), b.flat(op.input("Index")), axis=op.integer("dim", 0))
    return op.with_lod(taken) if op.integer("dim", 0) else taken


@converts("gather_nd")
def gather_nd(op: Call, b: Emitter) -> Result:
    return b.GatherND(op.input(), b.cast(op.input("Index"), dtypes.INT64))


@converts("index_sample")
def index_sample(op: Call, b: Emitter) -> Result:
    return b.GatherElements(op.input(), op.input("Index"), axis=1)


@converts("take_along_axis", out="Result")
def take_along_axis(op: Call, b: Emitter) -> Result:
    return b.GatherElements(op.input("Input"), op.input("Index"), axis=op.integer("Axis"))


@converts("put_along_axis", out="Result")
def put_along_axis(op: Call, b: Emitter) -> Result:
    op.choice("Include_self", [True], True)
    index, reduction = op.input("Index"), _REDUCTIONS[op.choice("Reduce", _REDUCTIONS, "assign")]
    inputs = op.input("Input"), index, b.Expand(op.input("Value"), b.Shape(index))
    return b.ScatterElements(*inputs, axis=op.integer("Axis"), reduction=reduction)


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


@converts("masked_select", out="Y")
def masked_select(op: Call, b: Emitter) -> Result:
    x, mask = op.input(), op.input("Mask")
    x, mask = b.Expand(x, b.Shape(mask)), b.Expand(mask, b.Shape(x))
    return b.Gather(b.flat(x), b.flat(b.NonZero(b.flat(mask))))


@converts("where_index")
def non_zero(op: Call, b: Emitter) -> Result:
    return b.Transpose(b.NonZero(op.input("Condition")), perm=[1, 0])


@converts("multiplex")
def multiplex(op: Call, b: Emitter) -> Result:
    """Row i comes from the input that Ids[i] names."""
    ids, rows = b.vector(op.input("Ids")), b.size(op.inputs()[0], 0)
    places = b.Add(b.Mul(ids, rows), b.count_to(b.size(ids, 0)))
    return b.Gather(b.Concat(*op.inputs(), axis=0), places)
