"""What the columns of an input must hold to reach the splits, categories and terms of a model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphopt.analysis.columns import ONE_HOT, REALS, Through, Tracer, categories_of, width
from graphopt.analysis.thresholds import before_steps, splits_by_block
from graphopt.ir import dtypes, facts
from graphopt.ir.attributes import listed
from graphopt.ir.facts import Trait
from graphopt.ir.forests import Mode, forest_of
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array

_ENCODERS = (ONE_HOT, *facts.ml("LabelEncoder CategoryMapper"))
_BEFORE_ENCODERS = ("Cast", *facts.ml("Imputer"))
_TERMS_IN_A_TEXT = 40
_UNKNOWN_SHARE = 0.1  # of the categories of an encoder that takes any
_GAP_SHARE = 0.05

Finding = tuple[Value, int, Array]  # a source, one of its columns, and what that may hold


@dataclass(frozen=True)
class Texts:
    terms: Array
    are_cut: bool  # into words, so one text may hold many terms


class Columns:
    """Numbers keep away from thresholds, so that rounding can excuse no wrong turn in a tree."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        graph_nodes = inputs[0].graph.walk() if inputs else ()
        nodes = [
            node for node in graph_nodes if facts.has(node, Trait.TABULAR) and not node.suspect
        ]
        self.choices: dict[Value, dict[int, Array]] = defaultdict(dict)
        self.texts = dict(found for node in nodes for found in _texts(node))
        self.are_found = bool(nodes)
        thresholds: dict[tuple[Value, int], list[Array]] = defaultdict(list)
        exact: list[Finding] = []
        for node in nodes:
            for is_ordered, (source, column, numbers) in _splits(node):
                if is_ordered:
                    thresholds[source, column].append(numbers)
                else:
                    exact.append((source, column, np.append(numbers, numbers.max() + 1)))
        between = [(*key, _between(np.concatenate(each))) for key, each in thresholds.items()]
        # The last one wins, and an encoder may refuse all but its categories.
        for source, column, choices in (*between, *exact, *(f for n in nodes for f in _codes(n))):
            if len(choices):
                self.choices[source][column] = choices

    def fill(self, value: Value, array: Array, rng: np.random.Generator) -> Array:
        """`array`, with those of its columns replaced that something is known about."""
        if texts := self.texts.get(value):
            count = _TERMS_IN_A_TEXT if texts.are_cut else 1
            drawn = rng.choice(texts.terms, (array.size, count))
            return np.array([" ".join(row) for row in drawn], object).reshape(array.shape)
        if value not in self.choices or not array.ndim or array.size != len(array) * width(value):
            return array
        table = array.reshape(len(array), width(value)).copy()
        for column, choices in self.choices[value].items():
            if (choices.dtype == object) == (table.dtype == object):
                with np.errstate(all="ignore"):
                    table[:, column] = rng.choice(choices, len(table))
        return table.reshape(array.shape)


def with_gaps(array: Array, rng: np.random.Generator) -> Array:
    """With NaN here and there, as trees and imputers expect it."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return array
    return np.where(rng.random(array.shape) < _GAP_SHARE, np.nan, array)


def _splits(node: Node) -> Iterator[tuple[bool, Finding]]:
    """The thresholds on each column, and whether they are those of ordered comparisons."""
    forest = forest_of(node) if node.op in facts.FORESTS else None
    if forest is None or not forest.features.size or forest.features[-1] >= width(node.inputs[0]):
        return
    through = (Through.SCALERS, Through.CASTS, Through.IMPUTERS)
    tracer = Tracer(through, node.inputs[0].dtype, to_the_end=True)
    blocks = tracer.trace(node.inputs[0], forest.features)
    for branches, block in splits_by_block(forest, blocks, forest.features):
        splits, source = forest.splits.at(branches), block.source.behind("Cast")
        is_ordered = splits.modes <= Mode.GT
        numbers = splits.thresholds.copy()
        if block.steps:
            numbers[is_ordered] = before_steps(
                splits.at(is_ordered), block.at(is_ordered)
            ).thresholds
        kinds = 2 * block.columns + is_ordered
        order = np.argsort(kinds, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
            yield is_ordered[group[0]], (source, int(block.columns[group[0]]), numbers[group])


def _between(thresholds: Array) -> Array:
    points = np.unique(thresholds[np.isfinite(thresholds)]).astype(np.float64)
    beyond = 1 + abs(points).max(initial=0) / 8
    points = np.concatenate([points[:1] - beyond, points, points[-1:] + beyond])
    is_wide = np.diff(points) > abs(points[1:]) * 2**-12
    return np.asarray((points[:-1] / 2 + points[1:] / 2)[is_wide])


def _codes(node: Node) -> Iterator[Finding]:
    if node.op not in _ENCODERS or not width(data := node.inputs[0].behind(*_BEFORE_ENCODERS)):
        return
    known = categories_of(node) if node.op == ONE_HOT else _keys(node)
    if node.op == ONE_HOT and data.dtype in REALS:  # it cuts off fractions
        known = known + np.where(known < 0, -0.5, 0.5)
    if len(known) and node.attrs.get("zeros", 1):
        other = "?" if known.dtype == object else known.max() + 1
        known = np.append(known, np.full(int(len(known) * _UNKNOWN_SHARE) + 1, other, known.dtype))
    for block in Tracer([Through.IMPUTERS], to_the_end=True).trace(data, np.arange(width(data))):
        yield from ((block.source, column, known) for column in block.columns.tolist())


def _keys(encoder: Node) -> Array:
    dtype = encoder.inputs[0].dtype
    kind = str if dtype == dtypes.STRING else float if dtype in REALS else int
    suffix = {str: "strings", float: "floats", int: "int64s"}[kind]
    return np.concatenate([listed(encoder, f"{name}_{suffix}", kind) for name in ("keys", "cats")])


def _texts(node: Node) -> Iterator[tuple[Value, Texts]]:
    """The terms of a vectorizer, and the input that it finds them in."""
    pool = listed(node, "pool_strings", str) if node.op == "TfIdfVectorizer" else ()
    if not len(pool):
        return
    source, are_cut = node.inputs[0], False
    while source.producer is not None and source.producer.inputs:
        are_cut |= source.producer.op_type in ("Tokenizer", "StringSplit")
        source = source.producer.inputs[0]
    starts = [*listed(node, "ngram_counts", int), len(pool)]
    terms = [
        " ".join(pool[start : start + size]) if are_cut else pool[start]
        for size, (first, end) in enumerate(pairwise(starts), 1)
        for start in range(max(first, 0), min(end, len(pool)), size)
    ]
    if terms and source.dtype == dtypes.STRING:
        yield source, Texts(np.array(terms, object), are_cut)
