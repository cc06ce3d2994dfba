from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks

PASS = Pass("momentum-inputs", "", lambda _rewriter, _options: None)


def as_step(rewriter: Rewriter, options: Options) -> None:
    pass
