"""An original is replaced only by its equal. Any other result leaves it in reach."""

from graphopt.data.raw_inputs import raw_inputs
from graphopt.ir.log import Log
from graphopt.options import Options
from graphopt.verification import Verification


def is_converted(log: Log) -> bool:
    """Whether `--dtype` has changed any number."""
    return any(edit.pass_name == "dtype" for edit in log.edits)


def difference(options: Options, log: Log, verdict: Verification) -> str | None:
    """Why the result may not stand in for its original; None if it may."""
    if is_converted(log):
        return f"is converted to {options.dtype}"
    changes = (
        options.outputs,
        options.start_at,
        options.rename,
        options.input_shapes,
        options.input_values,
        options.input_layouts,
        options.output_layouts,
        options.trust_dim_names,
        options.as_step,
        raw_inputs(options),
    )
    if any(changes):
        return "has other inputs or outputs"
    return None if verdict.status == "verified" else "is not verified"
