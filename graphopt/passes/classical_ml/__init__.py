"""The `classical-ml` pass: less work for trees, linear models and what feeds them."""

from graphopt.ir import facts
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.classical_ml import (
    leaves,
    linear,
    neighbours,
    scalers,
    selection,
    splits,
    support_vectors,
    texts,
    two_classes,
)
from graphopt.passes.classical_ml.dictionaries import remarks

RULES = [
    *rules_of(leaves, splits, two_classes),
    *rules_of(texts, linear, selection, support_vectors, neighbours),
]
_LAST_RULES = rules_of(scalers)  # for what the others have left
_SIGNS = (*facts.ops_with(facts.Trait.TABULAR), "Scan")


def _run(rewriter: Rewriter, _options: Options) -> None:
    # Some exporters import the domain into every model.
    if facts.ML_DOMAIN in rewriter.model.opsets and rewriter.model.nodes_of(*_SIGNS):
        rewriter.apply(RULES)
        rewriter.apply(_LAST_RULES)


PASS = Pass(
    "classical-ml",
    "Move scalers and encoders into trees and linear models",
    _run,
    remarks,
    names_of([*RULES, *_LAST_RULES]),
    is_late=True,
)
