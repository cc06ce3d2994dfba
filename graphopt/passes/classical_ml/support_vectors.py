"""With a linear kernel, the support vectors of a decision add up to one."""

from itertools import combinations

import numpy as np

from graphopt.analysis.columns import width
from graphopt.analysis.learned import is_learned
from graphopt.ir import facts
from graphopt.ir.attributes import length, listed
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array, Tensor


@rule(*facts.ml("SVMRegressor"))
def sum_vectors_of_regressor(node: Node, build: Builder) -> list[Value] | None:
    count = node.attrs.get("n_supports", 0)
    vectors, factors = _vectors(node, count, 2), listed(node, "coefficients", float)
    total = None if vectors is None or len(factors) != count else _sum(factors, vectors)
    if total is None:
        return None
    kept = np.append(total, np.zeros_like(total)).tolist()
    return build.like(node, n_supports=2, support_vectors=kept, coefficients=[1.0, 0.0]).outputs


@rule(*facts.ml("SVMClassifier"))
def sum_vectors_of_classifier(node: Node, build: Builder) -> list[Value] | None:
    """There is a decision for each pair of classes. The first of the two holds its vector."""
    counts, factors = listed(node, "vectors_per_class", int), listed(node, "coefficients", float)
    classes = length(node, "classlabels_ints", "classlabels_strings")
    new_counts = np.arange(classes, 0, -1)
    vectors = _vectors(node, counts.sum(), new_counts.sum())
    if vectors is None or len(counts) != classes or classes < 2 or counts.min() < 0:
        return None
    if len(factors) != (classes - 1) * len(vectors):
        return None
    factors, owners = factors.reshape(classes - 1, -1), np.repeat(np.arange(classes), counts)
    starts = np.cumsum(new_counts) - new_counts
    kept = np.zeros((new_counts.sum(), vectors.shape[1]))
    new_factors = np.zeros((classes - 1, len(kept)))
    for first, second in combinations(range(classes), 2):
        own = np.where(owners == first, factors[second - 1], factors[first])
        counted = np.isin(owners, (first, second))
        if (total := _sum(own[counted], vectors[counted])) is None:
            return None
        place = starts[first] + second - first
        kept[place], new_factors[second - 1, place] = total, 1
    changes = {
        "vectors_per_class": new_counts.tolist(),
        "support_vectors": kept.ravel().tolist(),
        "coefficients": new_factors.ravel().tolist(),
    }
    return build.like(node, **changes).outputs


def _vectors(node: Node, count: int, new_count: int) -> Array | None:
    if node.attrs.get("kernel_type", "LINEAR") != "LINEAR" or node.inputs[0].rank != 2:
        return None
    numbers, columns = listed(node, "support_vectors", float), width(node.inputs[0])
    if count <= new_count or not columns or len(numbers) != count * columns:
        return None
    # A decision is a step, so round numbers must keep their roundings.
    if not is_learned(Tensor.of(np.append(listed(node, "coefficients", float), numbers))):
        return None
    return numbers.reshape(count, columns).astype(np.float64)


def _sum(factors: Array, vectors: Array) -> Array | None:
    """None unless an infinity in any column gives NaN. A vector of zeros then does the same."""
    with np.errstate(all="ignore"):
        terms = factors[:, None] * vectors
        total: Array = terms.sum(axis=0).astype(np.float32)
    cancels = (terms <= 0).any(axis=0) & (terms >= 0).any(axis=0)
    return total if cancels.all() and np.isfinite(total).all() else None
