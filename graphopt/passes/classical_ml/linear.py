"""Linear models that take the raw columns, with scalers and one-hot encoders in their weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.analysis.columns import SCALER, Block, Through, Tracer, width
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.affine import largest_shift
from graphopt.passes.classical_ml.heads import HEADS, Head, head_of
from graphopt.passes.classical_ml.tables import joined, ml_node, nodes_freed, picked, results_of

_FARTHEST = 64  # a column that is moved further, in scaled units, loses digits that matter
_MOST_GAPS = 4  # a table has at most so many rows for each category


class _Term(NamedTuple):
    """(table - centres) @ weights + bias"""

    table: Value
    centres: Array
    weights: Array
    bias: Array


@rule(*HEADS)
def move_scalers_into_weights(node: Node, build: Builder) -> list[Value] | None:
    """(x - a) * b @ w -> x @ (b * w) - a * b @ w"""
    head, blocks = _trace(node, [Through.SCALERS])
    if head is None or not any(block.steps for block in blocks):
        return None
    made = _on_raw_columns(head, blocks, build)
    if made is None:
        return None
    freed = nodes_freed(results_of([node], [made]))
    # `fuse` sees to products that follow standard operators.
    if not any(facts.has(each, Trait.TABULAR) for each in freed):
        return None
    # A Scaler takes longer than the Sub that may be left of it.
    saved = len(freed) - len(build.nodes) + any(each.op == SCALER for each in freed)
    return made.outputs if saved > 0 else None


@rule(*HEADS, since=12, if_faster=True)
def move_encoders_into_weights(node: Node, build: Builder) -> list[Value] | None:
    """OneHotEncoder(x) @ w -> Gather(w, x)"""
    head, blocks = _trace(node, [Through.SCALERS, Through.ONE_HOT])
    if head is None or all(block.categories is None for block in blocks):
        return None
    made = _on_raw_columns(head, blocks, build)
    return made.outputs if made else None


def _trace(node: Node, through: Sequence[Through]) -> tuple[Head | None, list[Block]]:
    head = head_of(node)
    if head is None:
        return None, []
    return head, Tracer(through).trace(head.table, np.arange(width(head.table)))


def _on_raw_columns(head: Head, blocks: Sequence[Block], build: Builder) -> Node | None:
    if not head.may_round_otherwise(build):
        return None
    numbers: dict[Value, list[Block]] = {}
    encoded: dict[Value, list[Block]] = {}
    for block in blocks:
        (numbers if block.categories is None else encoded).setdefault(block.source, []).append(
            block
        )
    with np.errstate(all="ignore"):
        found = [_numbers_term(head, members, build) for members in numbers.values()]
        found += [_categories_term(head, list(encoded.values()), build)] if encoded else []
        terms = [term for term in found if term is not None]
        if len(terms) < len(found):
            return None
        weights = np.concatenate([term.weights for term in terms])
        bias = head.bias + sum(term.bias for term in terms)
        centres = np.concatenate([term.centres for term in terms])
    if not (_is_storable(weights) and np.isfinite(bias.astype(np.float32)).all()):
        return None
    # Sub and Gemm broadcast from opset 7 on.
    if build.opset < 7 and (centres.any() or head.is_product):
        return None
    table = joined(build, [term.table for term in terms])
    table = build.Sub(table, centres.astype(np.float32)) if centres.any() else table
    return head.rebuilt(table, weights, bias, build)


def _is_storable(weights: Array) -> bool:
    """A weight that became 0 would make NaN of an infinity."""
    sizes, limits = abs(weights[weights != 0]), np.finfo(np.float32)
    return bool(((sizes >= limits.smallest_subnormal) & (sizes <= limits.max)).all())


def _line(block: Block) -> tuple[Array, Array]:
    """The steps as x * scale + shift."""
    scale, shift = np.ones(len(block.places)), np.zeros(len(block.places))
    for step in block.steps:
        scale = step.apply(scale) if step.op in ("Mul", "Div") else scale
        shift = step.apply(shift)
    return scale, shift


def _numbers_term(head: Head, blocks: Sequence[Block], build: Builder) -> _Term | None:
    """No other column may come along, as a weight of 0 would not hide its NaN."""
    parts = [(block.columns, block.places, *_line(block)) for block in blocks]
    columns, places, scale, shift = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(columns, kind="stable")
    weights, scale, shift = head.weights[places[order]], scale[order], shift[order]
    is_far = abs(shift) > np.minimum(_FARTHEST, largest_shift(dtypes.FLOAT) * abs(scale))
    centres = np.where(is_far, -shift / scale, 0).astype(np.float32)
    if not np.isfinite(centres).all():
        return None
    table = picked(build, blocks[0].source, columns[order])
    return _Term(table, centres, weights * scale[:, None], (shift + centres * scale) @ weights)


def _categories_term(head: Head, groups: Sequence[Sequence[Block]], build: Builder) -> _Term | None:
    """One table has what each category adds to the scores. The head sums the rows that are read."""
    rows: list[Array] = []
    ids, bias = [], np.zeros_like(head.bias)
    for blocks in groups:
        parts = []
        for block in blocks:
            (scale, shift), weights = _line(block), head.weights[block.places]
            parts.append((block.columns, block.categories, weights * scale[:, None]))
            bias = bias + shift @ weights
        columns, categories, gains = map(np.concatenate, zip(*parts, strict=True))
        source, distinct = blocks[0].source, np.unique(columns)
        lists = [(categories[columns == each], gains[columns == each]) for each in distinct]
        if source.dtype == dtypes.STRING:
            for column, (texts, own) in zip(distinct, lists, strict=True):
                ids.append(_text_ids(picked(build, source, column[None]), texts, own, rows, build))
        elif all(_is_dense(each) for each, _ in lists):
            ids.append(_number_ids(picked(build, source, distinct), lists, rows, build))
        else:
            return None
    table = np.concatenate(rows).astype(np.float32)
    if not np.isfinite(table).all():
        return None
    found = build.Flatten(build.Gather(table, joined(build, ids)))
    weights = np.tile(np.eye(len(bias)), (len(rows), 1))
    return _Term(found, np.zeros(len(weights)), weights, bias)


def _is_dense(categories: Array) -> bool:
    low, high = int(categories.min()), int(categories.max())
    return high - low < _MOST_GAPS * len(categories) and max(-low, high) < 2**62


def _text_ids(
    column: Value, texts: Array, gains: Array, rows: list[Array], build: Builder
) -> Value:
    """This adds the column's rows, of which the first is for unknown categories."""
    known, places = np.unique(texts, return_inverse=True)
    start = sum(map(len, rows))
    rows.append(_summed(gains, places + 1, len(known) + 1))
    ids = range(start + 1, start + 1 + len(known))
    attrs = {"cats_strings": known.tolist(), "cats_int64s": ids, "default_int64": start}
    return ml_node(build, "CategoryMapper", column, **attrs)


def _number_ids(
    table: Value, lists: Sequence[tuple[Array, Array]], rows: list[Array], build: Builder
) -> Value:
    """The same, with a row for each number of a range, whose two ends stand for all beyond them."""
    lows = np.array([categories.min() - 1 for categories, _ in lists])
    highs = np.array([categories.max() + 1 for categories, _ in lists])
    sizes = highs - lows + 1
    starts = sum(map(len, rows)) + np.cumsum(sizes) - sizes
    for (categories, gains), low, size in zip(lists, lows, sizes, strict=True):
        rows.append(_summed(gains, categories - low, size))
    clipped = build.Min(build.Max(build.cast(table, dtypes.INT64), lows), highs)
    return build.Add(clipped, starts - lows)


def _summed(gains: Array, places: Array, count: int) -> Array:
    rows = np.zeros((count, gains.shape[1]))
    np.add.at(rows, places, gains)
    return rows
