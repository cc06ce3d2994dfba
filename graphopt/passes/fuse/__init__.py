from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks

PASS = Pass("fuse", "", lambda _rewriter, _options: None)
