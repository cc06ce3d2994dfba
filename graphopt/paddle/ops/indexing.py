"""Operators that read chosen elements."""

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.bindings import TensorArray
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, axis_of, known, rank
from graphopt.paddle.open_axis import OpenAxis
from graphopt.paddle.ops.arrays import slice_array
from graphopt.paddle.ops.gradient import gradient


def window(op: Call, b: Emitter, x: Value, step_name: str, dropped: list[int]) -> Value:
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
    if steps and min(known(steps) or [-1]) < 0 and op.version < (3, 0):
        ends = b.Where(b.Less(steps, 0), _backward_ends(op, b, x, axes, ends), ends)
    return b.Slice(x, starts=starts, ends=b.vector(ends), axes=axes, steps=steps)


def _backward_ends(op: Call, b: Emitter, x: Value, axes: list[int], ends: Value) -> Value:
    """-1 lies before the first element. In a read, Paddle 2 takes all further ends to be 0."""
    moved = b.Where(b.Equal(ends, -1), -END, ends)
    if op.type == "set_value" or op.version < (2, 0):
        return moved
    beyond = b.Less(ends, b.Neg(b.Max(b.Gather(b.Shape(x), b.ints(axes)), 1)))
    return b.Where(beyond, 0, moved)


@converts("slice", "strided_slice")
def slice_of(op: Call, b: Emitter) -> Result:
    op.ignore("infer_flags")
    if op.type == "slice" and isinstance(op.bindings("Input")[0], TensorArray):
        return slice_array(op, b)
    x = op.input("Input")
    dropped = [axis_of(x, axis) for axis in op.integers("decrease_axis", [])]
    part = window(op, b, x, "" if op.type == "slice" else "strides", dropped)
    return op.with_lod_of_rows(b.Squeeze(part, axes=dropped) if dropped else part, "Input")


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
    x, rows = op.input(), _row_numbers(b, op.input("Index"))
    if op.is_fixed("axis", "Axis"):
        return b.Gather(x, rows, axis=op.integer("axis", 0, "Axis"))
    along = OpenAxis(b, x, op.vector("axis", "Axis"))
    return along.unfold(b.Gather(along.fold(x), b.flat(rows), axis=1), rank(rows) > 0)


@converts("gather_grad")
def gather_gradient(op: Call, b: Emitter) -> Result:
    """Under `overwrite`, a row that was taken twice gets only its last gradient."""
    if not op.flag("overwrite") or op.integer("axis", 0, "Axis"):
        return gradient(op, b)
    zeros, rows = b.full_like(0, op.input()), b.flat(op.input("Index"))
    return {"X@GRAD": b.scatter_rows(zeros, rows, op.input("Out@GRAD"), "none")}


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
