from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks

PASS = Pass("variable-format", "", lambda _rewriter, _options: None)


def change_layouts(rewriter: Rewriter, options: Options) -> None:
    pass
