"""The opset that a model is brought to before it is quantized."""

from graphopt.ir.graph import Model
from graphopt.ir.target import Target
from graphopt.passes.fit_target.obstacles import last_opset
from graphopt.precision.forms import Scheme
from graphopt.precision.kernels import (
    INT4_OPSET,
    INTEGER_OPSET,
    SCALES_BY_AXIS_OPSET,
    Kernel,
    product_kernel,
)


def opset_for(model: Model, bits: int, target: Target) -> int | None:
    """One in which the target runs the operators on integers; None if the model's own will do."""
    has_int4 = product_kernel(Scheme.BLOCKS_4, target, INT4_OPSET) is Kernel.DEQUANTIZE
    first = INTEGER_OPSET if target.computes_constants else SCALES_BY_AXIS_OPSET
    first = INT4_OPSET if bits == 4 and has_int4 else first
    if model.opset < first:
        return first
    last = last_opset(model, target, to_come=("QuantizeLinear", "DequantizeLinear"))
    return last if last < last_opset(model, target) else None
