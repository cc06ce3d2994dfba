"""How long the nodes of a convolutional network take, in integers and in float."""

import math

from graphopt.analysis.time import Estimate, broadcast_run
from graphopt.ir.graph import Node, Value
from graphopt.precision.convolutions.roles import Role

_FUSED_ROLES = (Role.CLAMP, Role.HARD_GATE, Role.HARD_SWISH, Role.SUM, Role.PRODUCT)


def float_time(estimate: Estimate, node: Node, role: Role) -> float:
    """A convolution applies an activation or an Add on the way out."""
    is_gating = role is Role.PRODUCT and not any(
        (gate := value.made_by("HardSigmoid")) and gate.inputs[0] in node.inputs
        for value in node.inputs
    )
    is_fused = role in _FUSED_ROLES and any(value.made_by("Conv") for value in node.inputs)
    return estimate.of(node) * (estimate.speeds.fused_share if is_fused and not is_gating else 1)


def edge_time(estimate: Estimate, image: Value) -> float:
    """To take an image into integers or out of them, which also changes its layout."""
    speeds = estimate.speeds
    return 3 * speeds.node + estimate.count(image) * speeds.integer_images.edge


def integer_time(estimate: Estimate, node: Node, role: Role) -> float:
    speeds, rates = estimate.speeds, estimate.speeds.integer_images
    count = estimate.count(node.inputs[0] if role is Role.MEAN else node.output)
    match role:
        case Role.LINE | Role.CLAMP:
            return 0
        case Role.CONVOLUTION:
            rate = _convolution_rate(estimate, node)
        case Role.HARD_GATE | Role.MEAN | Role.CONCAT:
            rate = rates.move
        case Role.HARD_SWISH:
            rate = rates.move + rates.multiply
        case Role.CURVE:
            rate = rates.look_up
        case Role.SUM | Role.PRODUCT:
            shapes = ((s[0], *s[2:], s[1]) for s in map(estimate.shape, node.inputs))
            rate = rates.add if role is Role.SUM else rates.multiply
            rate += speeds.broadcast_run / broadcast_run(*shapes)
        case Role.SELECTION | Role.REPETITION:
            rate = rates.move * math.prod(node.attrs.get("kernel_shape", (2,)))
    return speeds.node + count * rate


def _convolution_rate(estimate: Estimate, node: Node) -> float:
    """For each result."""
    rates, groups = estimate.speeds.integer_images, int(node.attrs.get("group", 1))
    outputs, inputs, *kernel = estimate.shape(node.inputs[1])
    taps, each = math.prod(kernel), max(outputs // groups, 1)
    if inputs == each == 1:
        slowdown = 2 if outputs % rates.block else 1
        return rates.result + taps * (rates.depthwise_multiply_add * slowdown + 1 / outputs)
    filled = -(-each // rates.block) * rates.block / each
    product = inputs * taps * rates.multiply_add * filled
    if groups == 1 and inputs % 4 == outputs % 8 == 0 and outputs >= rates.block:
        return product + rates.result + taps * rates.tap * filled
    return 1.2 * product + 3 * rates.result + (taps > 1) * taps * (4 + inputs / 8) / each
