"""`variable-format`: values and weights take the layout in which the fewest Transposes remain."""

from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.metadata.formats import renamed_variables
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.passes.variable_format import weights
from graphopt.passes.variable_format.formats import Format, infer_formats
from graphopt.passes.variable_format.interface import change_layouts
from graphopt.passes.variable_format.regions import rearrange_regions
from graphopt.passes.variable_format.tidy import tidy

__all__ = ["PASS", "Format", "change_layouts", "infer_formats"]

_WEIGHT_RULES = rules_of(weights)


def _run(rewriter: Rewriter, _options: Options) -> None:
    rearrange_regions(rewriter)
    tidy(rewriter)
    rewriter.apply(_WEIGHT_RULES)


def _remarks(model: Model, _options: Options) -> Remarks:
    renamed = renamed_variables(model)
    return Remarks(details={"variables": renamed} if renamed else {})


PASS = Pass(
    "variable-format",
    "Cancel Transposes, and store weights in the format that their users want",
    _run,
    _remarks,
    rules=("change_format", "merge_conversions", *names_of(_WEIGHT_RULES)),
)
