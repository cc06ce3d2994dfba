"""Trees that choose between two classes need one sum, which a regressor gets sooner."""

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.attributes import length, listed
from graphopt.ir.builder import Builder
from graphopt.ir.forests import forest_of
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule


@rule(*facts.ml("TreeEnsembleClassifier"), if_faster=True)
def sum_one_score(node: Node, build: Builder) -> list[Value] | None:
    """A regressor, and a linear model that names the class."""
    forest = forest_of(node)
    labels = listed(node, "classlabels_int64s", int).tolist() or None
    names = listed(node, "classlabels_strings", str).tolist() or None
    if forest is None or len(names or labels or ()) != 2 or node.inputs[0].dtype != dtypes.FLOAT:
        return None
    leaves, targets, values = forest.weights
    if targets.any() or not np.array_equal(leaves, np.flatnonzero(forest.is_leaf)):
        return None
    if length(node, "base_values") > 1 or "base_values_as_tensor" in node.attrs:
        return None
    # Without a negative weight the sum is taken for a probability, which ties at a half.
    transform = node.attrs.get("post_transform", "NONE")
    if not (values < 0).any() or transform not in ("NONE", "LOGISTIC"):
        return None
    if not np.isfinite(values).all() or node.inputs[0].rank != 2:
        return None
    trees = {
        name: given for name, given in node.attrs.items() if name.startswith(("nodes", "base"))
    }
    trees |= forest.with_weights(forest.weights, "target") | {"n_targets": 1}
    total = build.node("TreeEnsembleRegressor", node.inputs, trees, domain=node.domain)
    build.ancestors[total] = node
    attrs = {
        "coefficients": [-1.0, 1.0],
        "intercepts": [0.0, 0.0],
        "classlabels_ints": labels,
        "classlabels_strings": names,
        "post_transform": transform,
    }
    head = build.node("LinearClassifier", total.outputs, attrs, outputs=2, domain=node.domain)
    return head.outputs
