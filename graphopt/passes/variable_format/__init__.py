"""`variable-format`: values and weights take the layout in which the fewest Transposes remain."""

from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import rules_of
from graphopt.options import Options
from graphopt.passes import Pass
from graphopt.passes.variable_format import weights
from graphopt.passes.variable_format.formats import Format, infer_formats
from graphopt.passes.variable_format.interface import change_layouts
from graphopt.passes.variable_format.records import variable_remarks
from graphopt.passes.variable_format.regions import rearrange_regions
from graphopt.passes.variable_format.tidy import tidy

__all__ = ["PASS", "Format", "change_layouts", "infer_formats"]

_WEIGHT_RULES = rules_of(weights)


def _run(rewriter: Rewriter, _options: Options) -> None:
    rearrange_regions(rewriter)
    tidy(rewriter)
    rewriter.apply(_WEIGHT_RULES)


PASS = Pass(
    "variable-format",
    "Cancel Transposes, and store weights in the format that their users want",
    _run,
    lambda model, _options: variable_remarks(model),
)
