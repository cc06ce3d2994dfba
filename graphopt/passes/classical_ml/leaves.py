"""Weights and branches of trees that change no answer."""

from functools import lru_cache

import numpy as np

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.forests import Forest, Mode, forest_of
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array

CLASSIC = facts.ml("TreeEnsembleClassifier TreeEnsembleRegressor")
_WORTH_SHARING = 0.05  # of the nodes


@rule(*CLASSIC)
def drop_zero_weights(node: Node, build: Builder) -> list[Value] | None:
    """A leaf of a random forest lists every class, although most have the weight 0."""
    forest = plain_forest(node)
    if forest is None or node.attrs.get("aggregate_function", "SUM") not in ("SUM", "AVERAGE"):
        return None
    weights = forest.weights
    # With a single target, onnxruntime reads only the first weight of a leaf.
    if weights.values.all() or not weights.targets.any():
        return None
    kept = (weights.values != 0) | _are_witnesses(forest)
    has_weight = np.zeros(len(forest.is_leaf), bool)
    has_weight[weights.leaves[kept]] = True
    kept |= ~has_weight[weights.leaves] & (np.diff(weights.leaves, prepend=-1) > 0)
    return None if kept.all() else build.like(node, **forest.with_weights(weights.at(kept))).outputs


def _are_witnesses(forest: Forest) -> Array:
    """The weights that show that a class has a score.

    A class that got no weight, not even 0, can't be the label and may lose its base value. So for
    each class, one tree that names it in every leaf stays whole. If there is none, all do.
    """
    leaves, targets, _ = forest.weights
    trees, classes = forest.trees[leaves], ranks_of(targets)
    groups = ranks_of(classes, trees)
    distinct = np.unique(ranks_of(leaves, classes), return_index=True)[1]
    sizes = np.bincount(forest.trees[forest.is_leaf])[trees]
    covers = np.bincount(groups[distinct])[groups] == sizes
    # The smallest tree is taken, and of those the first.
    merits, never = sizes * len(forest.roots) + trees, np.iinfo(np.int64).max
    best = np.full(classes.max() + 1, never)
    np.minimum.at(best, classes[covers], merits[covers])
    return np.asarray((best[classes] == merits) | (best[classes] == never))


@rule(*CLASSIC)
def drop_idle_branches(node: Node, build: Builder) -> list[Value] | None:
    """A branch whose two sides are equal is replaced by one of them."""
    forest = plain_forest(node)
    heirs = None if forest is None else _heirs(forest)
    if forest is None or heirs is None:
        return None
    sides, levels = heirs[forest.sides], [heirs[forest.roots]]
    while levels[-1].size:
        levels.append(sides[levels[-1][~forest.is_leaf[levels[-1]]]].ravel())
    kept = np.concatenate(levels)
    is_root = np.arange(len(kept)) < len(forest.roots)
    kept = kept[np.lexsort((kept, ~is_root, forest.trees[kept]))]
    return build.like(node, **forest.with_nodes(kept, sides)).outputs


@rule(*CLASSIC)
def share_equal_leaves(node: Node, build: Builder) -> list[Value] | None:
    """A random forest has few different leaves, and with one of each, more of it fits the cache.

    Only true sides share them, since onnxruntime stores each false side right behind its branch.
    """
    forest = plain_forest(node)
    if forest is None:
        return None
    branches = forest.branches[forest.is_leaf[forest.sides[forest.branches, 0]]]
    leaves = forest.sides[branches, 0]
    kinds = ranks_of(_leaf_forms(forest)[leaves], forest.trees[leaves])
    firsts = leaves[np.unique(kinds, return_index=True)[1]]
    if len(leaves) - len(firsts) < _WORTH_SHARING * len(forest.is_leaf):
        return None
    sides, is_kept = forest.sides.copy(), np.ones(len(forest.is_leaf), bool)
    sides[branches, 0] = firsts[kinds]
    is_kept[leaves], is_kept[firsts] = False, True
    return build.like(node, **forest.with_nodes(np.flatnonzero(is_kept), sides)).outputs


@lru_cache(4)  # it is asked in every round
def _heirs(forest: Forest) -> Array | None:
    """The node that takes the place of each; None if all stay."""
    forms, heirs = _leaf_forms(forest).copy(), np.arange(len(forest.is_leaf))
    unused = forms.max() + 1
    for level in reversed(forest.levels):
        branches = level[~forest.is_leaf[level]]
        true, false = forest.sides[branches].T
        is_idle = forms[true] == forms[false]
        own = unused + ranks_of(*forest.splits.at(branches), forms[true], forms[false])
        forms[branches] = np.where(is_idle, forms[true], own)
        heirs[branches[is_idle]] = heirs[true[is_idle]]
        unused += len(branches)
    return None if (heirs == np.arange(len(heirs))).all() else heirs


@lru_cache(4)
def _leaf_forms(forest: Forest) -> Array:
    """A number for each leaf, which two have in common if their lists of weights are equal."""
    leaves = forest.weights.leaves
    forms = np.zeros(len(forest.is_leaf), np.int64)
    places, unused = np.flatnonzero(np.diff(leaves, prepend=-1)), 1
    has_next = np.append(np.diff(leaves) == 0, False)
    while places.size:
        own, targets, values = forest.weights.at(places)
        forms[own] = unused + ranks_of(forms[own], targets, values)
        unused += len(places)
        places = places[has_next[places]] + 1
    return forms


def ranks_of(*columns: Array) -> Array:
    """Numbers from 0 on, which are equal for equal rows. They go by the last column first."""
    order = np.lexsort(columns)
    changes = np.any([each[order[1:]] != each[order[:-1]] for each in columns], axis=0)
    ranks = np.zeros(len(order), np.int64)
    ranks[order[1:]] = np.cumsum(changes)
    return ranks


def plain_forest(node: Node) -> Forest | None:
    """One in which each node has one parent, and only leaves have weights.

    onnxruntime joins tests for equality whose leaves start with the same weight, whatever its
    class. So a forest with such tests keeps its leaves.
    """
    forest = forest_of(node)
    if forest is None or np.isin(forest.splits.modes, (Mode.EQ, Mode.MEMBER)).any():
        return None
    count = len(forest.is_leaf)
    is_tree = sum(map(len, forest.levels)) == count == len(forest.roots) + 2 * len(forest.branches)
    leaves = forest.weights.leaves
    return forest if is_tree and leaves.size and forest.is_leaf[leaves].all() else None
