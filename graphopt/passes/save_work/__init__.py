"""The `save-work` pass: other spellings in standard operators, taken where they run faster."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.save_work import (
    broadcasts,
    einsums,
    narrow_convolutions,
    powers,
    reduce_first,
    repeat_last,
    select_first,
    sequences_as_images,
    transposed_convolutions,
)

RULES = [
    *rules_of(einsums, select_first, reduce_first, repeat_last, broadcasts, powers),
    *rules_of(transposed_convolutions, narrow_convolutions, sequences_as_images),
]


def _run(rewriter: Rewriter, _options: Options) -> None:
    rewriter.apply(RULES)


PASS = Pass(
    "save-work", "Choose the spellings that run faster", _run, is_late=True, rules=names_of(RULES)
)
