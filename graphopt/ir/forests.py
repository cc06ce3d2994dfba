"""The trees in a node's attributes, as arrays."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.attributes import listed
from graphopt.ir.graph import Node
from graphopt.ir.tensor import Array, Tensor

_TENSORS_SINCE = 3  # the opset of ai.onnx.ml from which a list may hold doubles


class Mode(IntEnum):
    """How a split compares, in the numbers of TreeEnsemble."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6
    LEAF = 7


_NAMES = ["LEAF" if mode is Mode.LEAF else f"BRANCH_{mode.name}" for mode in Mode]
_MODES = {name: number for number, name in enumerate(_NAMES)}


class Splits(NamedTuple):
    """Each has an entry for each node."""

    features: Array
    modes: Array
    thresholds: Array
    tracks: Array  # whether NaN takes the true side, whatever the comparison says

    def at(self, places: Array) -> "Splits":
        return Splits(*(each[places] for each in self))

    def hold_for(self, numbers: Array) -> Array:
        """Whether each number takes the true side of its split, which is an ordered one."""
        limits = self.thresholds
        sides = [numbers <= limits, numbers < limits, numbers >= limits, numbers > limits]
        return np.asarray(np.choose(self.modes, sides) | (self.tracks & np.isnan(numbers)))


class Weights(NamedTuple):
    """What the leaves add to the scores. Those of one leaf lie together, in the file's order."""

    leaves: Array
    targets: Array
    values: Array

    def at(self, places: Array) -> "Weights":
        return Weights(*(each[places] for each in self))


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes are known by their places. A TreeEnsemble's leaves follow its other nodes."""

    node: Node
    splits: Splits
    sides: Array  # the true and the false child of each node that is no leaf
    roots: Array
    weights: Weights

    @property
    def is_compact(self) -> bool:
        """Whether the file lists its leaves apart."""
        return self.node.op_type == "TreeEnsemble"

    @cached_property
    def is_leaf(self) -> Array:
        return np.asarray(self.splits.modes == Mode.LEAF)

    @cached_property
    def branches(self) -> Array:
        return np.flatnonzero(~self.is_leaf)

    @cached_property
    def features(self) -> Array:
        """The columns that it reads."""
        return np.unique(self.splits.features[self.branches])

    @cached_property
    def is_mixed(self) -> bool:
        """Whether its splits compare in several ways."""
        return len(np.unique(self.splits.modes[self.branches])) > 1

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes at each depth. One with several parents counts where it is first met."""
        levels, seen = [self.roots], np.zeros(len(self.is_leaf), bool)
        while levels[-1].size:
            level = levels[-1]
            seen[level] = True
            children = self.sides[level[~self.is_leaf[level]]].ravel()
            levels.append(np.unique(children[~seen[children]]))
        return levels[:-1]

    @cached_property
    def depth(self) -> float:
        """Of the average leaf. One with several parents counts for each."""
        branches = (level[~self.is_leaf[level]] for level in self.levels)
        reached = (self.roots, *(self.sides[each] for each in branches))
        counts = np.array([self.is_leaf[nodes].sum() for nodes in reached])
        return float(counts @ np.arange(len(counts)) / max(counts.sum(), 1))

    @cached_property
    def sizes(self) -> Array:
        """The leaves below each node, which stand in for how often it is reached."""
        sizes = np.ones(len(self.is_leaf))
        for level in reversed(self.levels):
            branches = level[~self.is_leaf[level]]
            sizes[branches] = sizes[self.sides[branches]].sum(axis=1)
        return sizes

    @cached_property
    def true_share(self) -> float:
        """Of all steps through the trees."""
        true, false = self.sizes[self.sides[self.branches]].sum(axis=0)
        return float(true / max(true + false, 1))

    @cached_property
    def trees(self) -> Array:
        """Which tree each node is in, unless the forest is compact."""
        return np.searchsorted(self.roots, np.arange(len(self.is_leaf)), "right") - 1

    def with_splits(self, splits: Splits, ml_opset: int) -> dict[str, Any] | None:
        """The attributes that change; None if the thresholds can't be stored."""
        stored = splits.at(self.branches) if self.is_compact else splits
        changes = _split_attributes(self.node, stored)
        if self.is_compact:
            modes = stored.modes.astype(np.uint8)
            return changes | {"nodes_modes": modes, "nodes_splits": stored.thresholds}
        with np.errstate(over="ignore"):
            narrow = stored.thresholds.astype(np.float32)
        if np.array_equal(narrow, stored.thresholds, equal_nan=True):
            return changes | {"nodes_values": narrow.tolist(), "nodes_values_as_tensor": None}
        wide = {"nodes_values": None, "nodes_values_as_tensor": stored.thresholds}
        return changes | wide if ml_opset >= _TENSORS_SINCE else None

    def with_weights(self, weights: Weights, prefix: str = "") -> dict[str, Any]:
        """The attributes that change, in a forest that is not compact."""
        trees, nodes = (listed(self.node, f"nodes_{part}ids", int) for part in ("tree", "node"))
        own = _prefix(self.node)
        prefix = prefix or own
        return {
            f"{prefix}_treeids": trees[weights.leaves].tolist(),
            f"{prefix}_nodeids": nodes[weights.leaves].tolist(),
            f"{prefix}_ids": weights.targets.tolist(),
            **_stored_like(self.node, f"{own}_weights", f"{prefix}_weights", weights.values),
        }

    def with_nodes(self, kept: Array, sides: Array) -> dict[str, Any]:
        """The same, for only these nodes. Each tree's first one must be its new root."""
        trees = self.trees[kept]
        ids = np.zeros(len(self.is_leaf), np.int64)
        ids[kept] = np.arange(len(kept)) - np.searchsorted(trees, trees)
        children = np.where(self.is_leaf[kept, None], 0, ids[sides[kept]])
        weights = self.weights.at(np.isin(self.weights.leaves, kept))
        splits, prefix = self.splits.at(kept), _prefix(self.node)
        changes = _split_attributes(self.node, splits) | self.with_weights(weights)
        rates = _numbers(self.node, "nodes_hitrates")
        if "nodes_hitrates" not in changes and len(rates) == len(ids):
            changes |= _stored_like(self.node, "nodes_hitrates", "nodes_hitrates", rates[kept])
        return changes | {
            **_stored_like(self.node, "nodes_values", "nodes_values", splits.thresholds),
            "nodes_treeids": trees.tolist(),
            "nodes_nodeids": ids[kept].tolist(),
            "nodes_truenodeids": children[:, 0].tolist(),
            "nodes_falsenodeids": children[:, 1].tolist(),
            f"{prefix}_treeids": self.trees[weights.leaves].tolist(),
            f"{prefix}_nodeids": ids[weights.leaves].tolist(),
        }


@lru_cache(4)  # several rules and the estimate ask, in every round
def forest_of(node: Node) -> Forest | None:
    """None if the attributes don't describe trees."""
    try:
        forest = _compact(node) if node.op_type == "TreeEnsemble" else _classic(node)
    except (IndexError, KeyError, ValueError):
        return None
    count = len(forest.sides)
    fits = all(len(each) == count for each in forest.splits)
    fits &= len(set(map(len, forest.weights))) == 1 and bool(forest.roots.size)
    places = np.concatenate([forest.roots, forest.sides.ravel()])
    fits = fits and places.min() >= 0 and places.max() < count
    return forest if fits and forest.features.min(initial=0) >= 0 else None


def _classic(node: Node) -> Forest:
    names = listed(node, "nodes_modes", str)
    modes = np.fromiter(map(_MODES.__getitem__, names), np.int8, len(names))
    trees, ids = listed(node, "nodes_treeids", int), listed(node, "nodes_nodeids", int)
    keys = (trees << 32) + ids
    order = np.argsort(keys)
    roots = np.flatnonzero(np.append(True, trees[1:] != trees[:-1]))
    if not np.diff(keys[order]).all() or len(np.unique(trees[roots])) < len(roots):
        raise ValueError("a node is listed twice, or a tree in several parts")

    def find(in_trees: Array, wanted: Array) -> Array:
        sought = (in_trees << 32) + wanted
        places = order[np.searchsorted(keys, sought, sorter=order)]
        if (keys[places] != sought).any():
            raise KeyError("there is no such node")
        return np.asarray(places)

    children = (listed(node, f"nodes_{side}nodeids", int) for side in ("true", "false"))
    sides = [find(trees, np.where(modes == Mode.LEAF, ids, each)) for each in children]
    prefix = _prefix(node)
    leaves = find(listed(node, f"{prefix}_treeids", int), listed(node, f"{prefix}_nodeids", int))
    targets, values = listed(node, f"{prefix}_ids", int), _numbers(node, f"{prefix}_weights")
    weights = Weights(leaves, targets, values).at(np.argsort(leaves, kind="stable"))
    splits = _splits(node, modes, _numbers(node, "nodes_values"))
    return Forest(node, splits, np.stack(sides, 1), roots, weights)


def _compact(node: Node) -> Forest:
    splits = _splits(node, _numbers(node, "nodes_modes"), _numbers(node, "nodes_splits"))
    values, count = _numbers(node, "leaf_weights"), len(splits.modes)
    if splits.modes.dtype != np.uint8 or splits.modes.max() >= Mode.LEAF:
        raise ValueError("there is no such mode")
    sides = [
        listed(node, f"nodes_{side}nodeids", int) + count * listed(node, f"nodes_{side}leafs", int)
        for side in ("true", "false")
    ]
    leaves = count + np.arange(len(values))
    padded = Splits(*(np.pad(each, (0, len(values))) for each in splits))
    padded.modes[leaves] = Mode.LEAF
    children = np.stack([np.append(each, leaves) for each in sides], 1)
    weights = Weights(leaves, listed(node, "leaf_targetids", int), values)
    return Forest(node, padded, children, listed(node, "tree_roots", int), weights)


def _splits(node: Node, modes: Array, thresholds: Array) -> Splits:
    tracks = listed(node, "nodes_missing_value_tracks_true", int) == 1
    # Thresholds are compared in the input's type, if that is the wider one.
    if node.inputs[0].dtype == dtypes.DOUBLE:
        thresholds = thresholds.astype(np.float64)
    features = listed(node, "nodes_featureids", int)
    return Splits(features, modes, thresholds, np.pad(tracks, (0, len(modes) - len(tracks))))


def _split_attributes(node: Node, splits: Splits) -> dict[str, Any]:
    """Lists that say nothing are left out."""
    tracks = splits.tracks & (splits.modes != Mode.LEAF)
    changes = {
        "nodes_featureids": np.where(splits.modes == Mode.LEAF, 0, splits.features).tolist(),
        "nodes_modes": np.array(_NAMES, object)[splits.modes].tolist(),
        "nodes_missing_value_tracks_true": tracks.astype(int).tolist() if tracks.any() else None,
    }
    if (_numbers(node, "nodes_hitrates") == 1).all():
        changes |= {"nodes_hitrates": None, "nodes_hitrates_as_tensor": None}
    return changes


def _prefix(node: Node) -> str:
    return "class" if node.op_type == "TreeEnsembleClassifier" else "target"


def _numbers(node: Node, name: str) -> Array:
    given = node.attrs.get(f"{name}_as_tensor", node.attrs.get(name))
    is_tensor = isinstance(given, Tensor) and given.dtype in dtypes.NATIVE
    return given.numpy().ravel() if given and is_tensor else listed(node, name, float)


def _stored_like(node: Node, old: str, new: str, numbers: Array) -> dict[str, Any]:
    """As a list or as a tensor, whichever the node has."""
    if f"{old}_as_tensor" in node.attrs:
        return {f"{new}_as_tensor": numbers}
    return {new: numbers.tolist()}
