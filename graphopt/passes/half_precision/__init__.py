from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks

PASS = Pass("x", "", lambda _rewriter, _options: None)


def convert(rewriter: Rewriter, options: Options) -> None:
    pass
