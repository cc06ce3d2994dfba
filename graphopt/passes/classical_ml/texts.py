"""Tables of term counts, which are wide, so that each pass over one is costly."""

import numpy as np

from graphopt.analysis.columns import steps_of, width
from graphopt.ir import dtypes, facts
from graphopt.ir.attributes import listed
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Array
from graphopt.passes.classical_ml.heads import HEADS, head_of
from graphopt.passes.classical_ml.tables import ml_node
from graphopt.passes.matching import either_order, uniform

_LARGEST_IDF = 2**16  # and its reciprocal is the smallest, so no square overflows or vanishes
_NOTHING = 2.0**-100  # keeps the norm of an empty text from 0, and changes no other


def vectorizer_of(value: Value) -> Node | None:
    """The node that counts these terms, if it gives them no weights."""
    node = value.made_by("TfIdfVectorizer")
    if node is None or value.rank != 2:
        return None
    is_plain = node.attrs.get("mode") == "TF" or (listed(node, "weights", float) == 1).all()
    return node if is_plain else None


def are_counts(value: Value) -> bool:
    """Or log(count + 1). Either is 0, or a modest number that is not near 0."""
    log = value.made_by("Log")
    for counts, one in either_order(log and log.inputs[0].made_by("Add")):
        if uniform(one) == 1 and vectorizer_of(counts):
            return True
    return vectorizer_of(value) is not None


@rule(*HEADS, since=7, if_faster=True)
def normalize_last(node: Node, build: Builder) -> list[Value] | None:
    """Normalizer(counts * idf) @ w -> counts @ (idf * w) / norm"""
    head = head_of(node)
    normalizer = head and head.table.only_made_by(*facts.ml("Normalizer"))
    if not head or not normalizer or normalizer.attrs.get("norm") not in ("L1", "L2"):
        return None
    counts, idf = _without_idf(normalizer.inputs[0])
    is_modest = (idf == 0) | ((abs(idf) < _LARGEST_IDF) & (abs(idf) * _LARGEST_IDF > 1))
    if not are_counts(counts) or not is_modest.all() or not head.may_round_otherwise(build):
        return None
    if abs(head.weights).max() > _LARGEST_IDF:
        return None
    is_square = normalizer.attrs["norm"] == "L2"
    terms = build.Mul(counts, counts) if is_square else counts
    factors = abs(idf[:, None]) ** (2 if is_square else 1)
    total = build.Gemm(terms, factors.astype(np.float32), np.array([_NOTHING], np.float32))
    norm = build.Sqrt(total) if is_square else total
    weights, count = head.weights * idf[:, None], len(head.bias)
    if head.is_product:
        scores = build.Div(build.MatMul(counts, weights.astype(np.float32)), norm)
        return [build.Add(scores, head.bias.astype(np.float32)) if head.bias.any() else scores]
    coefficients = weights.T.ravel().tolist()
    sums = ml_node(build, "LinearRegressor", counts, coefficients=coefficients, targets=count)
    return head.rebuilt(build.Div(sums, norm), np.eye(count), head.bias, build).outputs


def _without_idf(value: Value) -> tuple[Value, Array]:
    product = value.made_by("Mul")
    counts, steps = steps_of(product) if product else (value, [])
    return (
        (counts, steps[0].numbers.astype(np.float64)) if steps else (value, np.ones(width(value)))
    )


@rule("Cast")
def mark_terms_at_once(node: Node, build: Builder) -> Value | None:
    """Cast(counts > 0) -> a vectorizer that gives 1 for each term that it finds"""
    test = node.inputs[0].only_made_by("Cast", "Greater")
    if test is None or node.output.dtype != dtypes.FLOAT or test.output.dtype != dtypes.BOOL:
        return None
    counts = test.inputs[0]
    vectorizer = vectorizer_of(counts) if counts.only_user else None
    if vectorizer is None or counts.shape != node.output.shape:
        return None
    if test.op == "Greater" and uniform(test.inputs[1]) != 0:
        return None
    return build.like(vectorizer, mode="IDF", weights=None).output


def with_only_terms(vectorizer: Node, columns: Array, build: Builder) -> Value | None:
    """The counts of just these terms, which are in rising order."""
    name = "pool_strings" if "pool_strings" in vectorizer.attrs else "pool_int64s"
    pool = listed(vectorizer, name, str if name == "pool_strings" else int)
    indexes = listed(vectorizer, "ngram_indexes", int)
    starts = listed(vectorizer, "ngram_counts", int)
    spans, sizes = np.diff(starts, append=len(pool)), np.arange(1, len(starts) + 1)
    if not len(starts) or starts[0] or (spans < 0).any() or (spans % sizes).any():
        return None
    lengths = np.repeat(sizes, spans // sizes)
    if len(lengths) != len(indexes) or columns[-1] not in indexes:
        return None
    kept = np.isin(indexes, columns)
    spans = np.bincount(lengths[kept], minlength=len(starts) + 1)[1:] * sizes
    changes = {
        name: pool[np.repeat(kept, lengths)].tolist(),
        "ngram_counts": (np.cumsum(spans) - spans).tolist(),
        "ngram_indexes": np.searchsorted(columns, indexes[kept]).tolist(),
    }
    return build.like(vectorizer, **changes, weights=None).output
