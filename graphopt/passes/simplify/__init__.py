from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks

PASS = Pass("simplify", "", lambda _rewriter, _options: None)
