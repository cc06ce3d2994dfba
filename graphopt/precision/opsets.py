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
    has_qlinear_conv,
    product_kernel,
)
from graphopt.precision.regions.roles import LAYERS


def opset_for(model: Model, bits: int, target: Target, is_calibrated: bool) -> int | None:
    """One in which the target runs the operators on integers; None if the model's own will do."""
    has_int4 = product_kernel(Scheme.BLOCKS_4, target, INT4_OPSET) is Kernel.DEQUANTIZE
    has_regions = is_calibrated and any(node.op in LAYERS for node in model.walk())
    has_pairs = target.wants_pairs or (has_regions and not has_qlinear_conv(target))
    first = SCALES_BY_AXIS_OPSET if has_pairs or not target.computes_constants else INTEGER_OPSET
    if target.wants_pairs:  # no later stage raises an opset that was asked for
        first = max(first, *target.worth_an_opset.values())
    first = INT4_OPSET if bits == 4 and has_int4 else first
    if model.opset < first:
        return first
    last = last_opset(model, target, to_come=("QuantizeLinear", "DequantizeLinear"))
    return last if last < last_opset(model, target) else None
