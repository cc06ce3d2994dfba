"""Trees as nested tuples, and their attributes in both spellings.

A branch is (column, mode, threshold, true side, false side), with one more item, True, if NaN takes
its true side. A leaf is a number, or a dictionary of weights by class.
"""

from collections import defaultdict
from itertools import count

import numpy as np
from onnx import numpy_helper

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def _weights(leaf):
    return leaf.items() if isinstance(leaf, dict) else [(0, leaf)]


def classic(trees, classes=0, targets=1, dtype=None, **others):
    """Of a classifier if there are `classes`. With a `dtype`, numbers are stored as tensors."""
    lists, prefix = defaultdict(list), "class" if classes else "target"

    def add(node, tree, ids):
        place, own = len(lists["nodes_modes"]), next(ids)
        is_leaf = not isinstance(node, tuple)
        column, mode, threshold, *rest = (0, "", 0) if is_leaf else node
        entries = {
            "treeids": tree,
            "nodeids": own,
            "featureids": column,
            "modes": "LEAF" if is_leaf else f"BRANCH_{mode}",
            "values": float(threshold),
            "missing_value_tracks_true": int(any(rest[2:])),
            "truenodeids": 0,
            "falsenodeids": 0,
        }
        for name, entry in entries.items():
            lists[f"nodes_{name}"].append(entry)
        for name, side in zip(("true", "false"), rest, strict=False):
            lists[f"nodes_{name}nodeids"][place] = add(side, tree, ids)
        for target, weight in _weights(node) if is_leaf else ():
            entries = {"treeids": tree, "nodeids": own, "ids": target, "weights": float(weight)}
            for name, entry in entries.items():
                lists[f"{prefix}_{name}"].append(entry)
        return own

    for index, tree in enumerate(trees):
        add(tree, index, count())
    for name in ("nodes_values", f"{prefix}_weights") if dtype else ():
        lists[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(lists.pop(name), dtype))
    head = {"classlabels_int64s": list(range(classes))} if classes else {"n_targets": targets}
    return lists | head | others


def compact(trees, dtype=np.float32):
    """Of a TreeEnsemble with one target. No root may be a leaf."""
    branches, leaves = [], []

    def add(node):
        if not isinstance(node, tuple):
            leaves.append(node)
            return len(leaves) - 1, 1
        place = len(branches)
        branches.append(None)
        column, mode, threshold, true, false, *tracks = node
        sides = *add(true), *add(false)
        branches[place] = column, int(any(tracks)), *sides, MODES.index(mode), threshold
        return place, 0

    roots = [add(tree)[0] for tree in trees]
    *columns, modes, splits = map(list, zip(*branches, strict=True))
    names = "featureids missing_value_tracks_true truenodeids trueleafs falsenodeids falseleafs"
    return {f"nodes_{name}": each for name, each in zip(names.split(), columns, strict=True)} | {
        "nodes_modes": numpy_helper.from_array(np.uint8(modes)),
        "nodes_splits": numpy_helper.from_array(np.array(splits, dtype)),
        "leaf_weights": numpy_helper.from_array(np.array(leaves, dtype)),
        "leaf_targetids": [0] * len(leaves),
        "tree_roots": roots,
        "n_targets": 1,
    }


def grown(rng, depth, split, leaf):
    """A full tree. `split(rng)` gives a column, a mode, a threshold and maybe True."""
    if not depth:
        return leaf(rng)
    column, mode, threshold, *tracks = split(rng)
    sides = [grown(rng, depth - 1, split, leaf) for _ in range(2)]
    return column, mode, threshold, *sides, *tracks
