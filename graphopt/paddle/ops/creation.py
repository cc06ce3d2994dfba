"""Operators that make a tensor from sizes and numbers."""

import math

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.shapes.common import MAX_ELEMENTS
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, known, rank

_SHAPE_SLOTS = ("ShapeTensor", "ShapeTensorList")
_VALUE_LISTS = (
    "values",
    *(f"{kind}_values" for kind in ("bool", "int32", "int64", "fp32", "fp64")),
)


def _filled(op: Call, b: Emitter, shape: Value, dtype: int) -> Value:
    """`value` is a float32, so `str_value` has the exact number."""
    text, sizes = op.attr("str_value", ""), known(shape)
    fill = op.scalar("value", dtype, 0, "ValueTensor")
    if text and not op.optional("ValueTensor"):
        fill = b.literal(int(text) if text.lstrip("-").isdigit() else float(text), dtype)
    number = fill.scalar
    if number is None:
        return b.Expand(fill, shape)
    if sizes is not None and math.prod(sizes) <= MAX_ELEMENTS:
        return b.constant(np.full(sizes, number), dtype)
    return b.full(number, dtype, shape)


def _sized_like_batch(op: Call, b: Emitter) -> Value:
    """A ragged input counts its sequences, not its rows."""
    x, source = op.input("Input"), op.integer("input_dim_idx", 0)
    offsets, sizes = op.lod("Input", 0), [b.vector(size) for size in op.integers("shape")]
    count = b.size(b.cut(offsets[-1], 1), 0) if offsets and source == 0 else b.size(x, source)
    sizes[op.integer("output_dim_idx", 0)] = b.vector(count)
    return b.vector(*sizes)


@converts("fill_constant")
def fill_constant(op: Call, b: Emitter) -> Result:
    return _filled(op, b, op.vector("shape", *_SHAPE_SLOTS), op.dtype(default=dtypes.FLOAT))


@converts("fill_constant_batch_size_like")
def fill_like_batch(op: Call, b: Emitter) -> Result:
    return _filled(op, b, _sized_like_batch(op, b), op.dtype(default=dtypes.FLOAT))


@converts("fill_any_like", "fill_zeros_like", lod="X")
def fill_like(op: Call, b: Emitter) -> Result:
    return _filled(op, b, b.Shape(op.input()), op.dtype(default=op.input().dtype))


@converts("assign_value")
def assign_value(op: Call, b: Emitter) -> Result:
    return listed_values(op, b, op.dtype())


def listed_values(op: Call, b: Emitter, dtype: int) -> Value:
    numbers = [number for name in _VALUE_LISTS for number in op.numbers(name, [])]
    return b.constant(np.reshape(numbers, op.integers("shape")), dtype)


@converts("uniform_random")
def uniform(op: Call, b: Emitter) -> Result:
    op.ignore("seed", "diag_val")
    zeros = b.full(0, op.dtype(default=dtypes.FLOAT), op.vector("shape", *_SHAPE_SLOTS))
    return b.RandomUniformLike(zeros, low=op.number("min", -1), high=op.number("max", 1))


@converts("gaussian_random")
def gaussian(op: Call, b: Emitter) -> Result:
    op.ignore("seed")
    zeros = b.full(0, op.dtype(default=dtypes.FLOAT), op.vector("shape", *_SHAPE_SLOTS))
    return b.RandomNormalLike(zeros, mean=op.number("mean", 0), scale=op.number("std", 1))


@converts("range")
def number_range(op: Call, b: Emitter) -> Result:
    dtype = op.dtype(default=op.input("Start").dtype)
    return b.Range(*(op.scalar(slot, dtype, None, slot) for slot in ("Start", "End", "Step")))


@converts("linspace")
def linspace(op: Call, b: Emitter) -> Result:
    dtype, count = op.dtype(default=op.input("Start").dtype), b.vector(op.input("Num"))
    ends = (op.scalar(slot, dtype, None, slot) for slot in ("Start", "Stop"))
    start, stop = (b.cast(end, dtypes.DOUBLE) for end in ends)
    steps = b.Cast(b.count_to(count), to=dtypes.DOUBLE)
    last = b.Cast(b.Max(b.Sub(count, 1), 1), to=dtypes.DOUBLE)
    return b.cast(b.Add(start, b.Div(b.Mul(steps, b.Sub(stop, start)), last)), dtype)


@converts("eye")
def eye(op: Call, b: Emitter) -> Result:
    rows = op.vector("num_rows")
    square = op.is_fixed("num_columns") and op.integer("num_columns", -1) == -1
    columns = b.count_to(rows if square else op.vector("num_columns"))
    return b.cast(b.Equal(b.Unsqueeze(b.count_to(rows), axes=[1]), columns), op.dtype())


@converts("shape")
def shape(op: Call, b: Emitter) -> Result:
    return b.cast(b.Shape(op.input("Input")), op.dtype(default=dtypes.INT32))


@converts("size")
def size(op: Call, b: Emitter) -> Result:
    return b.Size(op.input("Input"))


@converts("is_empty")
def is_empty(op: Call, b: Emitter) -> Result:
    return b.Equal(b.Size(op.input()), 0)


@converts("one_hot", "one_hot_v2", lod="X")
def one_hot(op: Call, b: Emitter) -> Result:
    """The first version replaces a last axis of 1. An id out of range gives zeros."""
    op.ignore("allow_out_of_range")
    ids = b.cast(op.input(), dtypes.INT64)
    ids = ids if op.type == "one_hot" else b.Unsqueeze(ids, axes=[rank(ids)])
    hits = b.Equal(ids, b.count_to(op.vector("depth", "depth_tensor")))
    return b.cast(hits, op.dtype(default=dtypes.FLOAT))


@converts("meshgrid")
def meshgrid(op: Call, b: Emitter) -> Result:
    lines = [b.flat(x) for x in op.inputs()]
    sizes = b.vector(*(b.size(line, 0) for line in lines))
    return [b.Expand(b.aligned(line, axis, len(lines)), sizes) for axis, line in enumerate(lines)]
