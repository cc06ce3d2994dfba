"""What each runtime loads, has kernels for, fuses by itself, gets wrong and runs slowly."""

from dataclasses import replace

from graphopt.ir.target import Target
from graphopt.options import Options
from graphopt.targets.onnxruntime import ONNXRUNTIME

__all__ = ["ONNXRUNTIME", "target_for"]


def target_for(options: Options) -> Target:
    # Only a user who asks for an opset agrees to operators that refuse more than the original.
    return replace(ONNXRUNTIME, refusals_accepted=options.opset is not None)
