"""The `simplify` pass: folding, sharing, dead code, no-ops and chains."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.simplify import (
    arithmetic,
    broadcasts,
    casts,
    concats,
    einsums,
    folding,
    no_ops,
    sequences,
    slices,
    transposes,
    views,
)
from graphopt.passes.simplify.constants import tidy_constants
from graphopt.passes.simplify.dead_code import remove_dead_code
from graphopt.passes.simplify.declarations import drop_stale_declarations
from graphopt.passes.simplify.functions import inline_functions
from graphopt.passes.simplify.runtime_folding import fold_in_runtime
from graphopt.passes.simplify.shape_arithmetic import shape_rules
from graphopt.passes.simplify.sharing import sharing_rule

RULES = [
    *rules_of(folding, no_ops, views, transposes, casts, slices, concats),
    *rules_of(broadcasts, einsums, arithmetic, sequences),
]
_OTHER_EDITS = (
    "inline_function dead_function dead_node dead_weight share_node share_shape shorten_shape "
    "fold_constant lift_constant share_weight stale_shape"
)


def _run(rewriter: Rewriter, _options: Options) -> None:
    inline_functions(rewriter)
    remove_dead_code(rewriter)
    rewriter.apply([*RULES, sharing_rule(), *shape_rules(rewriter.model)])
    fold_in_runtime(rewriter)
    tidy_constants(rewriter)
    drop_stale_declarations(rewriter)


PASS = Pass(
    "simplify",
    "Fold constants and shapes, share repeats, drop what does nothing",
    _run,
    rules=(*names_of(RULES), *_OTHER_EDITS.split()),
)
