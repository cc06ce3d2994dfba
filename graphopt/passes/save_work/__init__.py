"""The `save-work` pass: other spellings in standard operators, taken where they run faster."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.save_work import (
    broadcasts,
    einsums,
    powers,
    reduce_first,
    repeat_last,
    select_first,
)

RULES = [
    *rules_of(einsums, select_first, reduce_first, repeat_last, broadcasts, powers),
]


def _run(rewriter: Rewriter, _options: Options) -> None:
    rewriter.apply(RULES)


PASS = Pass(
    "save-work", "Choose the spellings that run faster", _run, is_late=True, rules=names_of(RULES)
)
