"""Operators that reduce, rank or accumulate along axes."""

import math
from functools import reduce

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, axis_of, fixed_size, known, rank
from graphopt.paddle.open_axis import OpenAxis

_PLAIN = {
    "reduce_sum": "ReduceSum",
    "reduce_mean": "ReduceMean",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_amax": "ReduceMax",
    "reduce_amin": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "frobenius_norm": "ReduceL2",
    "logsumexp": "ReduceLogSumExp",
}


def _reduce(op: Call, b: Emitter, op_type: str, x: Value) -> Value:
    """With no axes it takes all."""
    axes_name, keep_name = ("axis", "keepdim") if op.type == "logsumexp" else ("dim", "keep_dim")
    keep, axes = op.flag(keep_name), op.vector(axes_name) if op.has(axes_name) else None
    if op.flag("reduce_all") or axes is None or rank(x) == 0:
        return b.node(op_type, [x], {"keepdims": int(keep)}).output
    result = b.node(op_type, [x, axes], {"keepdims": int(keep)}).output
    if known(axes) is None:
        return b.assume(result, x.dtype, [None] * (rank(x) - (0 if keep else fixed_size(axes, 0))))
    return result


@converts(*_PLAIN)
def plain(op: Call, b: Emitter) -> Result:
    op.ignore("in_dtype")
    x = op.input()
    # Whether a sum of small integers is int64 depends on the version.
    counts = op.type == "reduce_sum" and x.dtype not in dtypes.FLOATS
    dtype = op.dtype("out_dtype", op.declared_type() if counts else x.dtype)
    return op.with_lod_of_rows(_reduce(op, b, _PLAIN[op.type], b.cast(x, dtype)))


@converts("reduce_any", "reduce_all")
def any_or_all(op: Call, b: Emitter) -> Result:
    """By counting, which gives the right answer for no elements too."""
    op.ignore("in_dtype", "out_dtype")
    x, every = b.cast(op.input(), dtypes.BOOL), op.type == "reduce_all"
    count = _reduce(op, b, "ReduceSum", b.Cast(b.Not(x) if every else x, to=dtypes.INT64))
    return op.with_lod_of_rows(b.Equal(count, 0) if every else b.Greater(count, 0))


@converts("mean")
def mean(op: Call, b: Emitter) -> Result:
    return b.ReduceMean(op.input(), keepdims=0)


@converts("squared_l2_norm")
def squared_norm(op: Call, b: Emitter) -> Result:
    return b.ReduceSum(b.Mul(op.input(), op.input()), keepdims=0)


@converts("clip_by_norm", lod="X")
def clip_by_norm(op: Call, b: Emitter) -> Result:
    x, limit = op.input(), op.number("max_norm")
    return b.Mul(x, b.Div(limit, b.Max(b.ReduceL2(x, keepdims=0), limit)))


@converts("p_norm")
def p_norm(op: Call, b: Emitter) -> Result:
    op.ignore("epsilon")
    x, order, axis = op.input(), op.number("porder", 2), op.integer("axis", -1)
    where = {"axes": None if op.flag("asvector") else [axis], "keepdims": int(op.flag("keepdim"))}
    if math.isinf(order):
        return (b.ReduceMax if order > 0 else b.ReduceMin)(b.Abs(x), **where)
    if order == 0:
        return b.ReduceSum(b.Abs(b.Sign(x)), **where)
    if order == 2:
        return b.ReduceL2(x, **where)
    return b.Pow(b.ReduceSum(b.Pow(b.Abs(x), order), **where), 1 / order)


@converts("var")
def variance(op: Call, b: Emitter) -> Result:
    op.ignore("unbiased")
    x, axes = op.input(), op.integers("axis", []) or None
    centered = b.Sub(x, b.ReduceMean(x, axes=axes))
    total = b.ReduceSum(b.Mul(centered, centered), axes=axes, keepdims=int(op.flag("keepdim")))
    count = b.scalar(b.product([b.size(x, axis) for axis in axes or range(rank(x))]))
    return b.Div(total, b.Sub(b.Cast(count, to=x.dtype), op.number("correction", 1)))


@converts("arg_max", "arg_min")
def arg_extreme(op: Call, b: Emitter) -> Result:
    x, keep = op.input(), op.flag("keepdims")
    find = b.ArgMax if op.type == "arg_max" else b.ArgMin
    if op.flag("flatten"):
        op.ignore("axis")
        found = b.unsqueeze(find(b.flat(x), axis=0, keepdims=0), range(rank(x) * keep))
    elif op.is_fixed("axis"):
        found = find(x, axis=axis_of(x, op.integer("axis", -1)), keepdims=int(keep))
    else:
        along = OpenAxis(b, x, op.vector("axis"))
        found = along.unfold(find(along.fold(x), axis=1), keep)
    return b.cast(found, op.dtype(default=dtypes.INT64))


def _ranked(op: Call, b: Emitter, count: Value, largest: bool) -> Result:
    attrs = {"axis": op.integer("axis", -1), "largest": int(largest)}
    values, indices = b.node("TopK", [op.input(), count], attrs, outputs=2).outputs
    return {"Out": op.with_lod_of_rows(values), "Indices": op.with_lod_of_rows(indices)}


@converts("top_k", "top_k_v2")
def top_k(op: Call, b: Emitter) -> Result:
    op.ignore("sorted")
    return _ranked(op, b, op.vector("k", "K"), op.flag("largest", True))


@converts("argsort")
def argsort(op: Call, b: Emitter) -> Result:
    op.ignore("stable")
    count = b.vector(b.size(op.input(), op.integer("axis", -1)))
    return _ranked(op, b, count, op.flag("descending"))


@converts("cumsum")
def cumsum(op: Call, b: Emitter) -> Result:
    x = b.flat(op.input()) if op.flag("flatten") else op.input()
    options = {name: int(op.flag(name)) for name in ("exclusive", "reverse")}
    return op.with_lod_of_rows(b.CumSum(x, op.scalar("axis", dtypes.INT64, -1), **options))


@converts("cumprod")
def cumprod(op: Call, b: Emitter) -> Result:
    """ONNX has no such operator before opset 26."""
    x = op.input() if rank(op.input()) else b.flat(op.input())
    axis, exclusive = axis_of(x, op.integer("dim", -1)), op.flag("exclusive")

    def step(states: list[Value], items: list[Value]) -> list[Value]:
        product = b.Mul(states[0], items[0])
        return [product, states[0] if exclusive else product]

    rows = b.move_axis(x, axis, 0)
    ones = b.full(1, x.dtype, *b.sizes(rows, 1))
    _, products = b.scan([ones], [rows], step, op.flag("reverse"))
    return b.reshape_like(b.move_axis(products, 0, axis), op.input())


@converts("isfinite", "isinf", "isnan")
def any_is_special(op: Call, b: Emitter) -> Result:
    """Paddle 1 gives one answer for the whole tensor."""
    tests = {"isfinite": (b.IsInf, b.IsNaN), "isinf": (b.IsInf,), "isnan": (b.IsNaN,)}[op.type]
    found = reduce(b.Or, [test(op.input()) for test in tests])
    count = b.ReduceSum(b.Cast(found, to=dtypes.INT64), keepdims=0)
    return b.Equal(count, 0) if op.type == "isfinite" else b.Greater(count, 0)
