"""Operators that belong to no larger family."""

import math
from functools import reduce

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import END, Emitter, axis_of, rank


def _arctangent(b: Emitter, ratio: Value) -> Value:
    """onnxruntime has no Atan for doubles. One step of Newton's method gives their digits."""
    if ratio.dtype != dtypes.DOUBLE:
        return b.Atan(ratio)
    ratio = b.Clip(ratio, min=-1e30, max=1e30)
    angle = b.Cast(b.Atan(b.Cast(ratio, to=dtypes.FLOAT)), to=dtypes.DOUBLE)
    sine, cosine = b.Sin(angle), b.Cos(angle)
    error = b.Div(b.Sub(b.Mul(ratio, cosine), sine), b.Add(b.Mul(ratio, sine), cosine))
    return b.Add(angle, error)


@converts("atan2")
def atan2(op: Call, b: Emitter) -> Result:
    return angle_of(b, op.input("X1"), op.input("X2"))


def angle_of(b: Emitter, y: Value, x: Value) -> Value:
    y, x = (each if each.dtype in dtypes.FLOATS else b.cast(each, dtypes.DOUBLE) for each in (y, x))
    ratio = b.Div(y, x)
    # 0/0 counts as 0, and inf/inf as 1.
    angle = _arctangent(b, b.Where(b.IsNaN(ratio), b.Clip(b.Mul(y, x), min=-1, max=1), ratio))
    # v + 1/v is at least 2 in size and has the sign of v, even of a zero.
    signed_y, signed_x = (b.Add(each, b.Reciprocal(each)) for each in (y, x))
    return b.Where(b.Less(signed_x, 0), b.Add(angle, b.Mul(b.Sign(signed_y), math.pi)), angle)


@converts("dist")
def distance(op: Call, b: Emitter) -> Result:
    gaps, order = b.Sub(op.input(), op.input("Y")), op.number("p", 2)
    if order in (1, 2):
        result = (b.ReduceL1 if order == 1 else b.ReduceL2)(gaps, keepdims=0)
    elif math.isinf(order):
        result = (b.ReduceMax if order > 0 else b.ReduceMin)(b.Abs(gaps), keepdims=0)
    elif order == 0:
        result = b.ReduceSum(b.Cast(b.Not(b.Equal(gaps, 0)), to=gaps.dtype), keepdims=0)
    else:
        result = b.Pow(b.ReduceSum(b.Pow(b.Abs(gaps), order), keepdims=0), 1 / order)
    return b.flat(result) if op.declared().shape else result


@converts("unique", "unique_with_counts")
def unique(op: Call, b: Emitter) -> Result:
    """Paddle 1 keeps the order in which the values first appear."""
    op.ignore("return_index", "return_inverse", "return_counts")
    x, axes, dtype = op.input(), op.integers("axis", []), op.dtype(default=dtypes.INT64)
    attrs = {"sorted": int(op.flag("is_sorted")), "axis": axis_of(x, *axes) if axes else None}
    wide = x if x.dtype in dtypes.FLOATS else b.cast(x, dtypes.INT64)
    values, *numbers = b.node("Unique", [wide], attrs, outputs=4).outputs
    firsts, inverse, counts = (b.cast(each, dtype) for each in numbers)
    found = {"Out": b.cast(values, x.dtype), "Indices": firsts, "Index": inverse}
    return found | {"Counts": counts, "Count": counts}


@converts("partial_concat", "partial_sum")
def join_columns(op: Call, b: Emitter) -> Result:
    start, length = op.integer("start_index", 0), op.integer("length", -1)
    end = END if length < 0 or start < 0 <= start + length else start + length
    parts = [b.cut(x, start, end, 1) for x in op.inputs()]
    return reduce(b.Add, parts) if op.type == "partial_sum" else b.Concat(*parts, axis=1)


@converts("multinomial")
def draw(op: Call, b: Emitter) -> Result:
    weights = b.cast(op.input(), dtypes.FLOAT)
    if not op.flag("replacement"):
        # The first to arrive, after waits that are exponential with these rates.
        waits = b.Neg(b.Log(b.RandomUniformLike(weights, low=1e-30)))
        speeds = b.Div(weights, b.Max(waits, 1e-30))
        return b.node("TopK", [speeds, op.vector("num_samples")], outputs=2).outputs[1]
    rows, count = b.Flatten(b.Log(weights), axis=-1), op.integer("num_samples", 1)
    drawn = b.Multinomial(rows, dtype=dtypes.INT64, sample_size=count)
    return b.flat(drawn) if rank(weights) == 1 else drawn


@converts("empty")
def empty(op: Call, b: Emitter) -> Result:
    shape = op.vector("shape", "ShapeTensor", "ShapeTensorList")
    return b.full(0, op.dtype(default=dtypes.FLOAT), shape)


@converts("print", lod="In")
def pass_on(op: Call, _: Emitter) -> Result:
    """ONNX can't print."""
    op.ignore(*op.operator.attrs)
    return op.input("In")
