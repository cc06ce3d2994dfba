"""The `save-work` pass: other spellings in standard operators, taken where they run faster."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.save_work import broadcasts, powers

RULES = [
    *rules_of(broadcasts, powers),
]


def _run(rewriter: Rewriter, _options: Options) -> None:
    rewriter.apply(RULES)


PASS = Pass("save-work", "Choose the spellings that run faster", _run, is_late=True)
