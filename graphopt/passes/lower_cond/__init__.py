from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks

PASS = Pass("lower-cond", "", lambda _rewriter, _options: None)


def lower_rowwise(rewriter: Rewriter, options: Options) -> None:
    pass
