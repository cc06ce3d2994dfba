"""`momentum-inputs`: an optimizer node sees its variable, gradient and state in one format."""

from graphopt.ir.graph import Model
from graphopt.metadata.formats import renamed_variables
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.passes.momentum_inputs.alignment import align
from graphopt.passes.momentum_inputs.slots import faults, variables
from graphopt.passes.momentum_inputs.step import as_step

__all__ = ["PASS", "as_step", "faults", "variables"]


def _remarks(model: Model, _options: Options) -> Remarks:
    remarks = Remarks(warnings=[fault.message for fault in faults(model)])
    if renamed := renamed_variables(model):
        remarks.details["variables"] = renamed
        remarks.notes.append(
            f"variables in a new format, under a new name: {len(renamed)}; "
            "the metadata graphopt.variables says how to convert a checkpoint"
        )
    return remarks


PASS = Pass(
    "momentum-inputs",
    "Give each optimizer's accumulators the format of their variable",
    lambda rewriter, _options: align(rewriter),
    _remarks,
    rules=("align_optimizer", "align_accumulator", "repair_accumulator"),
)
