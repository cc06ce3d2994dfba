"""The opset that a model is brought to before it is quantized."""

from graphopt.ir import forms
from graphopt.ir.graph import Model
from graphopt.ir.target import Target
from graphopt.passes.fit_target.obstacles import last_opset
from graphopt.precision.layers.products import (
    BLOCK_KERNEL,
    INT4_OPSET,
    INTEGER_OPSET,
    SCALES_BY_AXIS_OPSET,
)


def opset_for(model: Model, bits: int, target: Target) -> int | None:
    """One in which the target runs the operators on integers; None if the model's own will do."""
    has_int4 = target.takes([forms.FOUR_BITS], INT4_OPSET) and not target.offers(BLOCK_KERNEL)
    first = INTEGER_OPSET if target.computes_constants else SCALES_BY_AXIS_OPSET
    first = INT4_OPSET if bits == 4 and has_int4 else first
    if model.opset < first:
        return first
    last = last_opset(model, target, to_come=("QuantizeLinear", "DequantizeLinear"))
    return last if last < last_opset(model, target) else None
