"""The `classical-ml` pass: less work for trees, linear models and what feeds them."""

from graphopt.ir import facts
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.classical_ml import (
    leaves,
    likely_sides,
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
    leaves.drop_zero_weights,
    leaves.drop_idle_branches,
    *rules_of(splits, two_classes, texts, linear, selection, support_vectors, neighbours),
]
# These hide what the others look for.
_LAST_RULES = [*rules_of(scalers, likely_sides), leaves.share_equal_leaves]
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
