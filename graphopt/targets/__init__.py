"""What each runtime loads, has kernels for, fuses by itself, gets wrong and runs slowly."""

from dataclasses import replace

from graphopt.errors import GraphoptError
from graphopt.ir.target import Target
from graphopt.options import Options
from graphopt.targets.onnxruntime import ONNXRUNTIME

__all__ = ["ONNXRUNTIME", "target_for"]


_TARGETS = {ONNXRUNTIME.name: ONNXRUNTIME}


def target_for(options: Options) -> Target:
    if options.target is None:
        # Only a user who asks for an opset or a target agrees to operators that refuse more.
        return replace(ONNXRUNTIME, refusals_accepted=options.opset is not None)
    if options.target not in _TARGETS:
        known = ", ".join(_TARGETS)
        raise GraphoptError(f"there is no target {options.target!r}; the targets are {known}")
    return replace(_TARGETS[options.target], is_chosen=True, refusals_accepted=True)
