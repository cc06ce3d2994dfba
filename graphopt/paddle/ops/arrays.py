"""Tensor arrays, rank tables, and the operators that DynamicRNN is made of."""

from functools import partial

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.bindings import Dense, RankTable, Steps, TensorArray, TensorType
from graphopt.paddle.block_variables import blank, conform, empty_sequences, fixed, form_of, widen
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.suppression import rising_order


@converts("lod_rank_table")
def rank_table(op: Call, b: Emitter) -> Result:
    """The longest first, and the lower index first among equals."""
    level = op.integer("level", 0)
    if level < 0:
        raise op.unsupported("level")
    levels = op.lod("X", level + 1)[: level + 1]
    counts = lod.lengths(b, levels[-1])
    order = rising_order(b, b.Neg(counts))
    return RankTable(order, b.Gather(counts, order), levels)


@converts("max_sequence_len")
def max_sequence_len(op: Call, b: Emitter) -> Result:
    return lod.longest(b, op.one("RankTable", RankTable).lengths)


@converts("reorder_lod_tensor_by_rank")
def reorder(op: Call, b: Emitter) -> Result:
    return lod.take(b, op.one("X", Dense), op.one("RankTable", RankTable).order)


@converts("lod_tensor_to_array")
def to_steps(op: Call, _: Emitter) -> Result:
    table = op.one("RankTable", RankTable)
    op.lod("X", len(table.lod))
    return Steps(op.one("X", Dense), table)


@converts("shrink_rnn_memory")
def shrink_memory(op: Call, b: Emitter) -> Result:
    x, active = op.one("X", Dense), _active(b, op.one("RankTable", RankTable), _index(op, b))
    return lod.take(b, x, b.count_to(active)) if x.lod else b.cut(x.value, 0, active)


@converts("array_to_lod_tensor")
def from_steps(op: Call, b: Emitter) -> Result:
    table, (array,) = op.one("RankTable", RankTable), op.bindings("X")
    if isinstance(array, Steps) and array.table is table:
        return array.source
    sequences, entry = _written(op)
    # One more entry, with no rows, lets a batch of empty sequences through.
    parts = zip(sequences, _entry_parts(b, blank(b, entry)), strict=True)
    data, *counts = (b.ConcatFromSequence(b.SequenceInsert(*part), axis=0) for part in parts)
    b.assume(data, entry.dtype, [None, *entry.shape[1:]])
    owner, step = lod.places(b, table.lod[-1])
    steps = b.Unsqueeze(b.count_to(lod.longest(b, table.lengths)), axes=[1])
    step_starts = lod.from_lengths(b, _active(b, table, steps))
    ranks = b.ScatterElements(table.order, table.order, b.count_to(b.size(table.order, 0)))
    order = b.Add(b.Gather(step_starts, step), b.Gather(ranks, owner))
    restored = lod.take(b, Dense(data, _offsets(b, counts)), order)
    return Dense(restored.value, (*table.lod, *restored.lod))


@converts("create_array")
def create_array(op: Call, _: Emitter) -> Result:
    op.ignore("dtype")
    return TensorArray()


@converts("write_to_array")
def write(op: Call, b: Emitter) -> Result:
    x, index = op.one("X", Dense), _index(op, b)
    array = op.state.find(op.operator.outputs["Out"][0])
    form = fixed(form_of(x))
    if not isinstance(array, TensorArray) or array.entry is None:
        sequences = empty_sequences(b, form)
    else:
        form = widen(array.entry, form)
        if (form.dtype, len(form.shape)) != (array.entry.dtype, len(array.entry.shape)):
            raise GraphoptError("entries of several types or ranks are not supported")
        replaces = b.Less(index, b.SequenceLength(array.sequences[0]))
        sequences = tuple(
            b.choose(replaces, partial(b.SequenceErase, each, index), partial(b.Identity, each))
            for each in array.sequences[: 1 + form.levels]
        )
    parts = zip(sequences, _entry_parts(b, conform(b, x, form)), strict=True)
    return TensorArray(tuple(b.SequenceInsert(*part, index) for part in parts), form)


@converts("read_from_array")
def read(op: Call, b: Emitter) -> Result:
    index, (array,) = _index(op, b), op.bindings("X")
    if isinstance(array, Steps):
        x, table = array.source, array.table
        level = len(table.lod) - 1
        firsts = b.cut(b.Gather(x.lod[level], table.order), 0, _active(b, table, index))
        return lod.take(b, Dense(x.value, x.lod[level + 1 :]), b.Add(firsts, index))
    return _entry(b, *_written(op), index)


@converts("lod_array_length")
def length(op: Call, b: Emitter) -> Result:
    (array,) = op.bindings("X")
    if isinstance(array, Steps):
        return lod.longest(b, array.table.lengths)
    sequences = op.one("X", TensorArray).sequences
    return b.SequenceLength(sequences[0]) if sequences else b.ints(0)


@converts("tensor_array_to_tensor")
def to_tensor(op: Call, b: Emitter) -> Result:
    sequences, entry = _written(op)
    stacks = op.flag("use_stack")
    axis = op.integer("axis", 0) % (len(entry.shape) + stacks)
    sizes = [*entry.shape[:axis], None, *entry.shape[axis + (not stacks) :]]
    joined = b.ConcatFromSequence(sequences[0], axis=axis, new_axis=int(stacks))
    return b.assume(joined, entry.dtype, sizes)


def _index(op: Call, b: Emitter) -> Value:
    return b.scalar(b.cast(op.input("I"), dtypes.INT64))


def _active(b: Emitter, table: RankTable, step: Value) -> Value:
    """How many sequences are longer than `step`."""
    longer = b.Cast(b.Greater(table.lengths, step), to=dtypes.INT64)
    return b.ReduceSum(longer, axes=[max((longer.rank or 1) - 1, 0)], keepdims=0)


def _written(op: Call, slot: str = "X") -> tuple[tuple[Value, ...], TensorType]:
    array = op.one(slot, TensorArray)
    if array.entry is None:
        raise GraphoptError("it reads an array that nothing was written to")
    return array.sequences, array.entry


def _entry_parts(b: Emitter, x: Dense) -> list[Value]:
    return [x.value, *(lod.lengths(b, level) for level in x.lod)]


def _offsets(b: Emitter, counts: list[Value]) -> tuple[Value, ...]:
    return tuple(lod.from_lengths(b, b.assume(each, dtypes.INT64, [None])) for each in counts)


def slice_array(op: Call, b: Emitter) -> Dense:
    """Paddle 2 reads an item of a list with `slice`."""
    op.ignore("axes", "ends", "EndsTensor", "EndsTensorList")
    if not op.integers("decrease_axis", []):
        raise GraphoptError("a slice of several entries of an array is not supported")
    index = b.scalar(op.vector("starts", "StartsTensor", "StartsTensorList"))
    return _entry(b, *_written(op, "Input"), index)


def _entry(b: Emitter, sequences: tuple[Value, ...], form: TensorType, index: Value) -> Dense:
    data, *counts = (b.SequenceAt(each, index) for each in sequences)
    return Dense(b.assume(data, form.dtype, form.shape), _offsets(b, counts))
