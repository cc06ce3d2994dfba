"""Trees that split on the raw columns, and no longer on scaled or encoded ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.analysis.columns import IMPUTER, REALS, Block, Through, Tracer, width
from graphopt.analysis.thresholds import before_steps, splits_by_block
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.forests import Forest, Mode, Splits, forest_of
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.classical_ml.tables import joined, ml_node, nodes_freed, picked, results_of

_SCALERS = (Through.SCALERS, Through.CASTS)
_ENCODERS = (*_SCALERS, Through.IMPUTERS, Through.ONE_HOT)
_LARGEST_CATEGORY = 2**24  # below it, no other whole number rounds to the same float
_SPARSE = 4  # it is quicker to copy a whole table than to pick one column in so many


class _Traced(NamedTuple):
    forests: list[Forest]  # all that read the table
    read: Array  # the columns that any of them reads
    blocks: list[Block]

    def results(self, made: Sequence[Node]) -> dict[Value, Value]:
        return results_of((forest.node for forest in self.forests), made)


@rule(*facts.FORESTS, if_faster=True)
def move_encoders_into_splits(node: Node, build: Builder) -> dict[Value, Value] | None:
    """A split on a one-hot column asks for the category, and NaN goes where its stand-in went.

    Both make each step through the trees a little slower.
    """
    traced = _trace(node, _ENCODERS)
    if traced is None or not any(map(_is_encoded, traced.blocks)):
        return None
    # Older opsets can't flatten whole numbers or strings.
    if build.opset < 9 and any(block.categories is not None for block in traced.blocks):
        return None
    made = _on_raw_columns(traced, build)
    return traced.results(made) if made else None


@rule(*facts.FORESTS)
def move_scalers_into_splits(node: Node, build: Builder) -> dict[Value, Value] | None:
    """Trees(x * a + b) -> Trees(x), with other thresholds. Picked columns are read in place."""
    traced = _trace(node, _SCALERS)
    made = traced and _on_raw_columns(traced, build)
    if not traced or not made:
        return None
    results = traced.results(made)
    saved = len(nodes_freed(results)) - len(build.nodes)
    if saved < 0 or (saved == 0 and all(block.is_plain for block in traced.blocks)):
        return None
    pairs = zip(traced.forests, map(forest_of, made), strict=True)
    return None if any(b is None or b.is_mixed > a.is_mixed for a, b in pairs) else results


def _is_encoded(block: Block) -> bool:
    return block.categories is not None or any(step.op == IMPUTER for step in block.steps)


def _trace(node: Node, through: Sequence[Through]) -> _Traced | None:
    """The forests that share a table move together, or the table would have to stay."""
    table = node.inputs[0]
    if table.producer is None or table.dtype not in REALS or table.rank != 2:
        return None
    readers = [each for each in table.uses if each.op in facts.FORESTS and each.graph is node.graph]
    if min(readers, key=lambda each: each.position) is not node:
        return None
    forests = [forest for each in readers if not each.suspect and (forest := forest_of(each))]
    if not forests or any(f.splits.thresholds.dtype != dtypes.NATIVE[table.dtype] for f in forests):
        return None
    read = np.unique(np.concatenate([forest.features for forest in forests]))
    if not read.size or read[-1] >= width(table):
        return None
    blocks = Tracer(through, table.dtype).trace(table, read)
    return None if blocks[0].source is table else _Traced(forests, read, blocks)


def _on_raw_columns(traced: _Traced, build: Builder) -> list[Node] | None:
    whole = (b.categories for b in traced.blocks if b.source.dtype != dtypes.STRING)
    if any(abs(each * 1.0).max() >= _LARGEST_CATEGORY for each in whole if each is not None):
        return None
    table, blocks = _raw_table(traced.blocks, traced.forests[0].node.inputs[0].dtype, build)
    made = []
    for forest in traced.forests:
        splits = _moved(forest, blocks, traced.read)
        changes = splits and forest.with_splits(splits, build.model.opsets[facts.ML_DOMAIN])
        if changes is None:
            return None
        made.append(build.like(forest.node, [table], **changes))
    return made


def _moved(forest: Forest, blocks: Sequence[Block], read: Array) -> Splits | None:
    moved = Splits(*(each.copy() for each in forest.splits))
    for branches, block in splits_by_block(forest, blocks, read):
        old = forest.splits.at(branches)
        if block.is_plain:
            new: Splits | None = old._replace(features=block.columns)
        elif (old.modes > Mode.GT).any():
            new = None
        else:
            new = before_steps(old, block) if block.categories is None else _by_category(old, block)
        if new is None:
            return None
        for all_of_them, these in zip(moved, new, strict=True):
            all_of_them[branches] = these
    return moved


def _by_category(splits: Splits, block: Block) -> Splits | None:
    """Only as tests for inequality: onnxruntime makes slow sets of those for equality."""
    assert block.categories is not None
    cold, hot = (
        splits.hold_for(block.apply(np.full(len(block.columns), number, np.float32)))
        for number in (0, 1)
    )
    if (hot & ~cold).any():
        return None
    modes = np.select([cold != hot, cold], [Mode.NEQ, Mode.LEQ], Mode.GT)
    thresholds = np.where(cold != hot, block.categories, np.inf)
    return Splits(block.columns, modes, thresholds, np.zeros_like(cold))


def _raw_table(blocks: Sequence[Block], dtype: int, build: Builder) -> tuple[Value, list[Block]]:
    """The numbers of all sources, then their categories as whole numbers; and the blocks in it."""
    groups: dict[tuple[bool, Value], list[Block]] = {}
    for block in sorted(blocks, key=lambda each: each.categories is not None):
        groups.setdefault((block.categories is not None, block.source), []).append(block)
    numbers: list[Value] = []
    codes: list[Value] = []
    placed, start = [], 0
    for (is_encoded, source), members in groups.items():
        kept = np.unique(np.concatenate([block.columns for block in members]))
        is_read_in_place = len(groups) == 1 and not is_encoded
        if is_read_in_place or _SPARSE * len(kept) >= width(source):
            kept = np.arange(width(source))
        part = picked(build, source, kept)
        categories = [block.categories for block in members]
        if source.dtype == dtypes.STRING:
            part, categories = _numbered(part, members, build)
        if is_encoded:
            codes.append(build.cast(part, dtypes.INT64))
        else:
            numbers.append(part)
        for block, own in zip(members, categories, strict=True):
            columns = start + np.searchsorted(kept, block.columns)
            placed.append(Block(source, columns, block.places, block.steps, own))
        start += len(kept)
    if codes:
        numbers.append(build.Cast(joined(build, codes), to=dtype))
    return joined(build, numbers), placed


def _numbered(
    texts: Value, blocks: Sequence[Block], build: Builder
) -> tuple[Value, list[Array | None]]:
    """Numbers in the place of strings, and of the blocks' categories."""
    lists = [block.categories for block in blocks if block.categories is not None]
    known = np.unique(np.concatenate(lists))
    attrs = {"cats_strings": known.tolist(), "cats_int64s": range(len(known)), "default_int64": -1}
    numbers = ml_node(build, "CategoryMapper", texts, **attrs)
    return numbers, [np.searchsorted(known, each) for each in lists]
