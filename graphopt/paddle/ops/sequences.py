"""Operators on the innermost sequences of a ragged batch."""

from functools import reduce

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, fixed_size, rank


@converts("sequence_pool")
def pool(op: Call, b: Emitter) -> Result:
    kind = op.choice("pooltype", ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"), "AVERAGE")
    x, (*outer, offsets), padding = op.input(), op.lod(), op.number("pad_value", 0)
    counts = lod.lengths(b, offsets)
    filled = b.Greater(counts, 0)
    if kind in ("FIRST", "LAST"):
        rows = lod.starts(b, offsets) if kind == "FIRST" else b.Sub(lod.ends(b, offsets), 1)
        pooled = lod.rows_or(b, x, rows, filled, b.constant(padding, x.dtype))
    else:
        pooled = lod.combine(b, x, offsets, "max" if kind == "MAX" else "add")
        if kind in ("AVERAGE", "SQRT"):
            divisor = b.aligned(b.Cast(b.Max(counts, 1), to=x.dtype), 0, rank(x))
            pooled = b.Div(pooled, b.Sqrt(divisor) if kind == "SQRT" else divisor)
        if padding or kind == "MAX":
            pooled = b.Where(b.aligned(filled, 0, rank(x)), pooled, padding)
    return Dense(pooled, tuple(outer))


@converts("sequence_softmax", lod="X")
def softmax(op: Call, b: Emitter) -> Result:
    x, offsets = op.input(), op.lod()[-1]
    owner = lod.owners(b, offsets)
    powers = b.Exp(b.Sub(x, b.Gather(lod.combine(b, x, offsets, "max"), owner)))
    return b.Div(powers, b.Gather(lod.combine(b, powers, offsets, "add"), owner))


@converts("sequence_reverse", out="Y", lod="X")
def reverse(op: Call, b: Emitter) -> Result:
    (offsets,) = op.lod()
    owner, position = lod.places(b, offsets)
    last = b.Sub(lod.ends(b, offsets), 1)
    return b.Gather(op.input(), b.Sub(b.Gather(last, owner), position))


@converts("sequence_expand")
def expand(op: Call, b: Emitter) -> Result:
    level = op.integer("ref_level", -1)
    return lod.take(b, op.one("X", Dense), lod.owners(b, op.lod("Y", max(level, 0) + 1)[level]))


@converts("sequence_expand_as", lod="Y")
def expand_as(op: Call, b: Emitter) -> Result:
    (offsets,) = op.lod("Y")
    return b.Gather(op.input(), lod.owners(b, offsets))


@converts("sequence_concat")
def concat(op: Call, b: Emitter) -> Result:
    """Sequence i of the result is sequence i of each input, one after another."""
    levels = [op.lod("X", index=index) for index in range(len(op.inputs()))]
    batches = [Dense(x, (offsets,)) for x, (offsets,) in zip(op.inputs(), levels, strict=True)]
    joined = lod.concatenate(b, batches)
    by_input = b.reshape(b.count_to(lod.count(b, joined)), len(batches), lod.count(b, batches[0]))
    rows = lod.take(b, joined, b.flat(b.Transpose(by_input, perm=[1, 0]))).value
    return Dense(rows, (reduce(b.Add, (offsets for (offsets,) in levels)),))


def _windows(b: Emitter, x: Value, offsets: Value, steps: range, fill: float = 0) -> Value:
    """[row, step, ...]: the rows at these distances, or `fill` beyond the row's sequence."""
    owner, position = (b.Unsqueeze(each, axes=[1]) for each in lod.places(b, offsets))
    wanted = b.Add(position, b.Range(b.ints(steps.start), steps.stop, 1))
    inside = b.Less(wanted, b.Gather(lod.lengths(b, offsets), owner))
    valid = b.And(b.GreaterOrEqual(wanted, 0), inside)
    rows = b.Add(wanted, b.Gather(offsets, owner))
    return lod.rows_or(b, x, rows, valid, b.constant(fill, x.dtype))


@converts("sequence_conv", lod="X")
def convolve(op: Call, b: Emitter) -> Result:
    op.choice("contextStride", [1], 1)
    (offsets,), start = op.lod(), op.integer("contextStart", 0)
    windows = _windows(b, op.input(), offsets, range(start, start + op.integer("contextLength")))
    return b.MatMul(b.Flatten(windows, axis=1), op.input("Filter"))


@converts("row_conv", lod="X")
def look_ahead(op: Call, b: Emitter) -> Result:
    x, weights = op.input(), op.input("Filter")
    width = fixed_size(weights, 0)
    if rank(x) == 3:
        steps = b.Add(b.Unsqueeze(b.count_to(b.size(x, 1)), axes=[1]), b.count_to(width))
        windows = b.Gather(b.Pad(x, pads=[0, width - 1], axes=[1]), steps, axis=1)
    else:
        (offsets,) = op.lod()
        windows = _windows(b, x, offsets, range(width))
    return b.ReduceSum(b.Mul(windows, weights), axes=[rank(x) - 1], keepdims=0)


@converts("sequence_enumerate", lod="X")
def enumerate_windows(op: Call, b: Emitter) -> Result:
    (offsets,), steps = op.lod(), range(op.integer("win_size"))
    return _windows(b, b.flat(op.input()), offsets, steps, op.integer("pad_value", 0))


@converts("sequence_pad")
def pad(op: Call, b: Emitter) -> Result:
    (offsets,), wanted = op.lod(), op.integer("padded_length", -1)
    counts = lod.lengths(b, offsets)
    width = lod.longest(b, counts) if wanted == -1 else wanted
    return {
        "Out": lod.padded(b, op.input(), offsets, width, op.input("PadValue")),
        "Length": counts,
    }


def unpadded(b: Emitter, x: Value, counts: Value) -> Dense:
    """The first counts[i] steps of each x[i]."""
    firsts = b.Mul(b.count_to(b.size(x, 0)), b.size(x, 1))
    rows, offsets = lod.spans(b, firsts, b.flat(b.cast(counts, dtypes.INT64)))
    merged = b.reshape(x, b.Mul(b.vector(b.size(x, 0)), b.size(x, 1)), *(b.sizes(x, 2) or [1]))
    return Dense(b.Gather(merged, rows), (offsets,))


@converts("sequence_unpad")
def unpad(op: Call, b: Emitter) -> Result:
    return unpadded(b, op.input(), op.input("Length"))


@converts("sequence_mask", out="Y")
def mask(op: Call, b: Emitter) -> Result:
    counts = b.cast(op.input(), dtypes.INT64)
    open_ended = (
        op.is_fixed("maxlen", "MaxLenTensor") and op.integer("maxlen", -1, "MaxLenTensor") < 0
    )
    limit = lod.longest(b, b.flat(counts)) if open_ended else op.vector("maxlen", "MaxLenTensor")
    inside = b.Less(b.count_to(limit), b.Unsqueeze(counts, axes=[rank(counts)]))
    return b.cast(inside, op.dtype("out_dtype"))


@converts("sequence_reshape")
def reshape(op: Call, b: Emitter) -> Result:
    x, (offsets,), width = op.input(), op.lod(), op.integer("new_dim")
    return Dense(b.reshape(x, -1, width), (b.Div(b.Mul(offsets, b.size(x, 1)), width),))


@converts("sequence_slice")
def slice_each(op: Call, b: Emitter) -> Result:
    (offsets,) = op.lod()
    skipped, counts = (b.vector(op.input(slot)) for slot in ("Offset", "Length"))
    rows, sliced = lod.spans(b, b.Add(lod.starts(b, offsets), skipped), counts)
    return Dense(b.Gather(op.input(), rows), (sliced,))


@converts("sequence_erase")
def erase(op: Call, b: Emitter) -> Result:
    x, (*outer, offsets) = op.input(), op.lod()
    hits = (b.Equal(b.flat(x), token) for token in op.integers("tokens", []))
    kept = b.Not(reduce(b.Or, hits, b.full(False, dtypes.BOOL, b.size(x, 0))))
    rows, offsets = _filtered(b, x, offsets, kept)
    return Dense(rows, (*outer, offsets))


def _filtered(b: Emitter, x: Value, offsets: Value, kept: Value) -> tuple[Value, Value]:
    """The rows that are kept, and their offsets."""
    kept_before = lod.from_lengths(b, b.Cast(kept, to=dtypes.INT64))
    return b.Gather(x, b.flat(b.NonZero(kept))), b.Gather(kept_before, offsets)


@converts("ctc_align", out="Output")
def collapse(op: Call, b: Emitter) -> Result:
    """Drops blanks and repeats. If a ragged batch loses all its rows, Paddle gives [[-1]]."""
    x, counts, fill = op.input("Input"), op.optional("InputLength"), op.integer("padding_value", 0)
    ragged = unpadded(b, x, counts) if counts else Dense(x, op.lod("Input"))
    ids, (offsets,) = b.flat(ragged.value), ragged.lod
    kept = b.Not(b.Equal(ids, op.integer("blank", 0)))
    if op.flag("merge_repeated", True):
        earlier = b.flat(_windows(b, ids, offsets, range(-1, 0), -1))
        kept = b.And(kept, b.Not(b.Equal(ids, earlier)))
    ids, offsets = _filtered(b, ids, offsets, kept)
    if counts is None:
        marked = b.cut(b.Pad(ids, pads=[0, 1], value=-1), 0, b.Max(b.Shape(ids), 1))
        return Dense(b.Unsqueeze(marked, axes=[1]), (offsets,))
    padded = lod.padded(b, ids, offsets, b.size(x, 1), b.constant(fill, x.dtype))
    lengths = b.cast(b.Unsqueeze(lod.lengths(b, offsets), axes=[1]), x.dtype)
    return {"Output": padded, "OutputLength": lengths}


@converts("sequence_scatter")
def scatter(op: Call, b: Emitter) -> Result:
    x, (offsets,) = op.input(), op.lod("Ids")
    places = b.Add(b.Mul(lod.owners(b, offsets), b.size(x, 1)), b.vector(op.input("Ids")))
    return b.reshape_like(b.scatter_rows(b.flat(x), places, b.flat(op.input("Updates")), "add"), x)


@converts("lod_reset")
def reset(op: Call, b: Emitter) -> Result:
    x, source = op.one("X", Dense), op.all("Y", Dense)
    kept = x.lod if op.flag("append") else ()
    if source and source[0].lod:
        op.ignore("target_lod")
        return Dense(x.value, source[0].lod, source[0].feed)
    return Dense(x.value, (*kept, op.vector("target_lod", "Y")))
