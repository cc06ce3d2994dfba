"""Trees wait mostly for jumps that the processor guessed wrong."""

from dataclasses import replace

import numpy as np

from graphopt.analysis.columns import width
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.forests import Forest, Mode, Splits
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.classical_ml.leaves import CLASSIC, plain_forest, ranks_of
from graphopt.passes.classical_ml.tables import ml_node


@rule(*CLASSIC, since=6, if_faster=True)
def turn_splits_one_way(node: Node, build: Builder) -> list[Value] | None:
    """The likelier side becomes the false one, so that most jumps go the same way.

    A split that is turned reads a negated copy of its column, and so keeps its kind of comparison.
    """
    table, forest = node.inputs[0], plain_forest(node)
    if forest is None or forest.is_mixed or table.dtype != dtypes.FLOAT or table.rank != 2:
        return None
    old = forest.splits
    if (
        _is_doubled(table)
        or old.thresholds.dtype != np.float32
        or forest.features.max(initial=0) >= width(table)
    ):
        return None
    limits, sizes = np.finfo(np.float32), abs(old.thresholds)
    is_turned = _leans_true(forest) & (old.modes <= Mode.LT)
    is_turned &= (sizes > limits.tiny) & (sizes < limits.max)
    if not is_turned.any():
        return None
    # x > t is -x <= the float below -t, and x >= t is -x < the float above it.
    toward = np.where(old.modes == Mode.LEQ, -np.inf, np.inf).astype(np.float32)
    beside = np.nextafter(np.where(is_turned, -old.thresholds, 1), toward)
    # NaN must change sides too. Where no split tracks it, it is quicker to make it an infinity.
    filled, tracks = table, old.tracks ^ is_turned
    if not old.tracks[forest.branches].any():
        gaps = {"replaced_value_float": np.nan, "imputed_value_floats": [np.inf]}
        filled, tracks = ml_node(build, "Imputer", table, **gaps), old.tracks
    thresholds = np.where(is_turned, beside, old.thresholds)
    splits = Splits(old.features + width(table) * is_turned, old.modes, thresholds, tracks)
    sides = np.where(is_turned[:, None], forest.sides[:, ::-1], forest.sides)
    changes = replace(forest, splits=splits).with_nodes(np.arange(len(sides)), sides)
    return build.like(node, [build.Concat(table, build.Neg(filled), axis=1)], **changes).outputs


def _leans_true(forest: Forest) -> Array:
    """A side is likelier with more leaves, and a little with more of the column's thresholds."""
    features, _, thresholds, _ = forest.splits.at(forest.branches)

    def span(keys: Array) -> tuple[Array, Array]:
        ordered = np.sort(keys)
        return np.searchsorted(ordered, keys), np.searchsorted(ordered, keys, "right")

    (start, end), (first, last) = span(features), span(ranks_of(thresholds, features))
    middle, (true, false) = (first + last) / 2, forest.sizes[forest.sides[forest.branches]].T
    leans = np.zeros(len(forest.is_leaf), bool)
    leans[forest.branches] = true**3 * (middle - start) > false**3 * (end - middle)
    return leans


def _is_doubled(table: Value) -> bool:
    join = table.made_by("Concat")
    return join is not None and join.inputs[-1].made_by("Neg") is not None
