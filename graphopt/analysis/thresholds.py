"""Where the splits of trees lie, in the units of the columns that theirs were computed from."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphopt.analysis.columns import Block
from graphopt.ir.forests import Forest, Mode, Splits
from graphopt.ir.tensor import Array


def splits_by_block(
    forest: Forest, blocks: Sequence[Block], read: Array
) -> Iterator[tuple[Array, Block]]:
    """The branches that read each block, and its column for each. `read` is what was traced."""
    owners, entries = np.zeros((2, len(read)), np.int64)
    for index, block in enumerate(blocks):
        owners[block.places], entries[block.places] = index, np.arange(len(block.places))
    places = np.searchsorted(read, forest.splits.features[forest.branches])
    order = np.argsort(owners[places], kind="stable")
    groups = np.split(order, np.searchsorted(owners[places[order]], np.arange(1, len(blocks))))
    for block, group in zip(blocks, groups, strict=True):
        yield forest.branches[group], block.at(entries[places[group]])


def before_steps(splits: Splits, block: Block) -> Splits:
    """Ordered splits that send each number where these send it after the block's steps.

    Arithmetic rounds, so a threshold can't be worked out. But the steps keep or reverse the order
    of numbers, so the side changes at most once, and a bisection finds where.
    """
    dtype = splits.thresholds.dtype

    def holds(numbers: Array) -> Array:
        return splits.hold_for(block.apply(numbers))

    def all_of(number: float) -> Array:
        return np.full(len(splits.modes), number, dtype)

    starts_true = holds(all_of(-np.inf))
    # The side of `low` is that of -inf. The side of `high` is the other, or it lies past inf.
    low, high = _rank(all_of(-np.inf)), _rank(all_of(np.inf)) + 1
    for _ in range(8 * dtype.itemsize):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_same = holds(_number(middle, dtype)) == starts_true
        low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
    last = _number(low, dtype)
    # Each keeps its kind of comparison if it can, since a forest of one kind runs faster.
    is_open = np.isin(splits.modes, (Mode.LT, Mode.GTE)) & (last < np.inf)
    below, above = np.where(is_open, Mode.LT, Mode.LEQ), np.where(is_open, Mode.GTE, Mode.GT)
    thresholds = np.where(is_open, _number(high, dtype), last)
    modes = np.where(starts_true, below, above)
    return Splits(block.columns, modes, thresholds, holds(all_of(np.nan)))


def _rank(numbers: Array) -> Array:
    """Whole numbers in the order of the floats, with no gaps. Both zeros are 0."""
    bits = abs(numbers).view(f"i{numbers.itemsize}")
    return np.where(numbers < 0, -bits, bits)


def _number(ranks: Array, dtype: np.dtype[np.floating]) -> Array:
    sizes = abs(ranks).view(dtype)
    return np.where(ranks < 0, -sizes, sizes)
