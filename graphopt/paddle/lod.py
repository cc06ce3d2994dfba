"""Arithmetic on offsets. It takes the whole batch at once, and any sequence may be empty."""

from collections.abc import Sequence

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle.bindings import Dense
from graphopt.paddle.emitter import Emitter, Size, lowest


def starts(b: Emitter, offsets: Value) -> Value:
    return b.cut(offsets, 0, -1)


def ends(b: Emitter, offsets: Value) -> Value:
    return b.cut(offsets, 1)


def lengths(b: Emitter, offsets: Value) -> Value:
    return b.Sub(ends(b, offsets), starts(b, offsets))


def from_lengths(b: Emitter, counts: Value) -> Value:
    return b.CumSum(b.Concat(b.ints([0]), counts, axis=0), b.ints(0))


def longest(b: Emitter, counts: Value, at_least: int = 0) -> Value:
    """Of shape [1], even if there are no sequences."""
    return b.ReduceMax(b.Concat(b.ints([at_least]), counts, axis=0))


def owners(b: Emitter, offsets: Value) -> Value:
    """For each item, its sequence: the number of sequences that end at or before it."""
    last = ends(b, offsets)
    marks = b.full(0, dtypes.INT64, b.Add(b.pick(offsets, -1), 1))
    marks = b.ScatterElements(marks, last, b.full_like(1, last), reduction="add")
    return b.cut(b.CumSum(marks, b.ints(0)), 0, -1)


def places(b: Emitter, offsets: Value) -> tuple[Value, Value]:
    """For each item, its sequence and its position there."""
    owner = owners(b, offsets)
    return owner, b.Sub(b.count_to(b.size(owner, 0)), b.Gather(offsets, owner))


def combine(b: Emitter, x: Value, offsets: Value, reduction: str) -> Value:
    """One row for each sequence: the sum of its rows, or their maximum."""
    start = 0 if reduction == "add" else lowest(x.dtype)
    target = b.full(start, x.dtype, b.size(starts(b, offsets), 0), *b.sizes(x, 1))
    return b.scatter_rows(target, owners(b, offsets), x, reduction)


def spans(b: Emitter, firsts: Value, counts: Value) -> tuple[Value, Value]:
    """The items of the ranges that start at `firsts`, and the offsets that they have together."""
    offsets = from_lengths(b, counts)
    owner, position = places(b, offsets)
    return b.Add(b.Gather(firsts, owner), position), offsets


def take(b: Emitter, x: Dense, chosen: Value) -> Dense:
    """These outermost sequences, or these rows if there is no LoD."""
    lod = []
    for level in x.lod:
        chosen, offsets = spans(b, b.Gather(level, chosen), b.Gather(lengths(b, level), chosen))
        lod.append(offsets)
    return Dense(b.Gather(x.value, chosen), tuple(lod))


def count(b: Emitter, x: Dense) -> Size:
    """How many things `take` chooses from."""
    return b.size(starts(b, x.lod[0]) if x.lod else x.value, 0)


def concatenate(b: Emitter, batches: Sequence[Dense]) -> Dense:
    """The sequences of the first batch, then those of the next."""
    lod = tuple(
        from_lengths(b, b.Concat(*(lengths(b, offsets) for offsets in level), axis=0))
        for level in zip(*(batch.lod for batch in batches), strict=True)
    )
    return Dense(b.Concat(*(batch.value for batch in batches), axis=0), lod)


def rows_or(b: Emitter, x: Value, rows: Value, valid: Value, filler: Value | None = None) -> Value:
    """x[rows] where `valid`, and elsewhere a row that `filler` broadcasts to, or zeros."""
    filler = filler or b.constant(0, x.dtype)
    extended = b.Concat(x, b.Expand(filler, b.vector(1, *b.sizes(x, 1))), axis=0)
    return b.Gather(extended, b.Where(valid, rows, -1))


def padded(b: Emitter, x: Value, offsets: Value, width: Size, filler: Value | None = None) -> Value:
    """As [sequence, step, ...], with `width` steps."""
    rows = b.Add(b.Unsqueeze(starts(b, offsets), axes=[1]), b.count_to(width))
    return rows_or(b, x, rows, b.Less(rows, b.Unsqueeze(ends(b, offsets), axes=[1])), filler)


class TimeMajor:
    """Lays a ragged batch out as [step, sequence, ...], with at least one step of padding."""

    def __init__(self, b: Emitter, offsets: Value, reverse: bool = False) -> None:
        self.b, self.counts = b, lengths(b, offsets)
        steps = b.Unsqueeze(b.count_to(b.Add(longest(b, self.counts, 1), 1)), axes=[1])
        self.valid = b.Less(steps, self.counts)
        owner, position = places(b, offsets)
        if reverse:
            self.rows = b.Sub(b.Sub(ends(b, offsets), 1), steps)
            position = b.Sub(b.Gather(b.Sub(self.counts, 1), owner), position)
        else:
            self.rows = b.Add(starts(b, offsets), steps)
        self.places = b.Add(b.Mul(position, b.Shape(self.counts)), owner)

    def pad(self, x: Value) -> Value:
        return rows_or(self.b, x, self.rows, self.valid)

    def unpad(self, padded: Value) -> Value:
        """For one vector a step and sequence."""
        return self.b.Gather(self.b.Flatten(padded, axis=2), self.places)


def tally(b: Emitter, owner: Value, count: Size) -> Value:
    """How many items each of a few sequences has, given each item's sequence."""
    is_own = b.Equal(b.Unsqueeze(b.count_to(count), axes=[1]), owner)
    return b.ReduceSum(b.Cast(is_own, to=dtypes.INT64), axes=[1], keepdims=0)


def owners_among_few(b: Emitter, offsets: Value) -> Value:
    """As `owners`, in operators that older opsets have. It compares each item with each end."""
    is_past = b.GreaterOrEqual(b.count_to(b.pick(offsets, -1)), b.aligned(ends(b, offsets), 0, 2))
    return b.ReduceSum(b.Cast(is_past, to=dtypes.INT64), axes=[0], keepdims=0)
