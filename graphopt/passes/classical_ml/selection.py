"""Only the columns that a model reads are computed."""

from collections.abc import Callable

import numpy as np

from graphopt.analysis.columns import ARITHMETIC, EXTRACTOR, IMPUTER, SCALER, steps_of, width
from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.forests import forest_of
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.classical_ml.heads import HEADS, head_of
from graphopt.passes.classical_ml.tables import joined, picked
from graphopt.passes.classical_ml.texts import are_counts, vectorizer_of, with_only_terms

_WITH_NUMBERS = (*ARITHMETIC, SCALER, IMPUTER)
_UNIFORM = ("Log", *facts.ml("Binarizer"))
_LISTS = {SCALER: ("offset", "scale"), IMPUTER: ("imputed_value_floats",)}
_REACH = 16  # nodes in a row


@rule(EXTRACTOR)
def pick_columns_first(node: Node, build: Builder) -> Value | None:
    """Pick(Scaler(x)) -> Scaler(Pick(x)), and a vectorizer counts only the picked terms."""
    table, indices = node.inputs
    if table.rank != 2 or indices.tensor is None or not 0 < indices.tensor.size < width(table):
        return None
    columns = indices.tensor.numpy().ravel()
    if columns.min() < 0 or columns.max() >= width(table):
        return None
    source, steps = _chain(table)
    narrow = _narrowed(source, columns, build) if (np.diff(columns) > 0).all() else None
    if narrow is None and not steps:
        return None
    return _redone(steps, narrow or picked(build, source, columns), columns, build)


@rule(*facts.FORESTS)
def drop_columns_without_splits(node: Node, build: Builder) -> list[Value] | None:
    table = node.inputs[0]
    forest = forest_of(node) if table.producer and table.rank == 2 else None
    if forest is None or forest.features.max(initial=0) >= width(table):
        return None
    is_read = np.isin(np.arange(width(table)), forest.features)
    narrow, kept = _without_unread(table, is_read, lambda _: True, build)
    if narrow is table:
        return None
    splits = forest.splits._replace(features=np.searchsorted(kept, forest.splits.features))
    changes = forest.with_splits(splits, build.model.opsets[facts.ML_DOMAIN])
    return None if changes is None else build.like(node, [narrow], **changes).outputs


@rule(*HEADS)
def drop_terms_without_weights(node: Node, build: Builder) -> list[Value] | None:
    """Only counts can go. Any other column may hold NaN, which a weight of 0 passes on."""
    head = head_of(node)
    if head is None or not any(map(are_counts, _parts(head.table))):
        return None
    is_read = np.count_nonzero(head.weights, axis=1) > 0
    narrow, kept = _without_unread(head.table, is_read, are_counts, build)
    if narrow is head.table or not head.may_round_otherwise(build):
        return None
    return head.rebuilt(narrow, head.weights[kept], head.bias, build).outputs


def _parts(table: Value) -> list[Value]:
    join = table.only_made_by("Concat")
    is_join = (
        join is not None and join.attrs.get("axis") in (1, -1) and all(map(width, join.inputs))
    )
    return join.inputs if join and is_join else [table]


def _without_unread(
    table: Value, is_read: Array, may_narrow: Callable[[Value], bool], build: Builder
) -> tuple[Value, Array]:
    """The table with fewer columns where that takes no further node, and which it has."""
    parts, kept, start = [], [], 0
    for part in _parts(table):
        columns, narrow = np.flatnonzero(is_read[start : start + width(part)]), None
        source, steps = _chain(part)
        if 0 < len(columns) < width(part) and sum(part.uses.values()) == 1 and may_narrow(part):
            narrow = _narrowed(source, columns, build)
        parts.append(part if narrow is None else _redone(steps, narrow, columns, build))
        kept.append(start + (np.arange(width(part)) if narrow is None else columns))
        start += width(part)
    is_same = parts == _parts(table)
    return table if is_same else joined(build, parts), np.concatenate(kept)


def _chain(table: Value) -> tuple[Value, list[Node]]:
    """The nodes that work column by column on the way to this table alone, and their source."""
    steps: list[Node] = []
    while len(steps) < _REACH and (node := table.only_made_by(*_WITH_NUMBERS, *_UNIFORM)):
        data, found = steps_of(node)
        if not found and node.op not in _UNIFORM:
            break
        table, steps = data if found else node.inputs[0], [node, *steps]
    return table, steps


def _narrowed(source: Value, columns: Array, build: Builder) -> Value | None:
    """Just these columns, if the node that makes the source can leave out the others."""
    node = source.only_made_by("TfIdfVectorizer", EXTRACTOR)
    if node is None or node.op != EXTRACTOR:
        return with_only_terms(node, columns, build) if node and vectorizer_of(source) else None
    indices = node.inputs[1].array
    if indices is None:
        return None
    return build.like(node, [node.inputs[0], indices.ravel()[columns]]).output


def _redone(steps: list[Node], table: Value, columns: Array, build: Builder) -> Value:
    for node in steps:
        found = steps_of(node)[1]
        numbers = [step.numbers[columns] for step in found]
        if node.op in _LISTS:
            lists = zip(_LISTS[node.op], numbers, strict=True)
            table = build.like(node, [table], **{name: own.tolist() for name, own in lists}).output
        else:
            inputs = [table if each.tensor is None else numbers[-1] for each in node.inputs]
            table = build.like(node, inputs).output
    return table
