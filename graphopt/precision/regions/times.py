"""How long the nodes of a convolutional network take, in integers and in float."""

import math
from collections.abc import Iterable

from graphopt.analysis.time import Estimate, broadcast_run
from graphopt.ir.graph import Node, Value
from graphopt.ir.speeds import IntegerImages
from graphopt.precision.regions.roles import Role, Roles, channels_of

_FUSED_ROLES = (Role.CLAMP, Role.HARD_GATE, Role.HARD_SWISH, Role.SUM)


def float_time(estimate: Estimate, node: Node, role: Role) -> float:
    return estimate.of(node) * (estimate.speeds.fused_share if host_of(node, role) else 1)


def host_of(node: Node, role: Role) -> Node | None:
    """The convolution that, in float, applies this activation or Add on the way out."""
    gates = (value.made_by("HardSigmoid") for value in node.inputs)
    is_swish = role is Role.PRODUCT and any(g and g.inputs[0] in node.inputs for g in gates)
    hosts = (value.made_by("Conv") for value in node.inputs)
    return next(filter(None, hosts), None) if is_swish or role in _FUSED_ROLES else None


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


def spread_time(estimate: Estimate, family: Iterable[Value], region: Roles) -> float:
    """What it costs more to gate and shift these images channel by channel."""
    speeds, rates, time = estimate.speeds, estimate.speeds.integer_images, 0.0
    for image in family:
        shifting = rates.add + speeds.broadcast_run / channels_of(image)
        rate = {Role.LINE: shifting, Role.HARD_GATE: rates.result, Role.HARD_SWISH: rates.result}
        time += estimate.count(image) * sum(
            rate.get(region[u], 0) for u in image.uses if u in region
        )
    return time


def _convolution_rate(estimate: Estimate, node: Node) -> float:
    """For each result."""
    rates, groups = estimate.speeds.integer_images, int(node.attrs.get("group", 1))
    outputs, inputs, *kernel = estimate.shape(node.inputs[1])
    if node.op == "Conv":
        # A window's taps along a row are unfolded in one copy, if they lie side by side.
        are_adjacent = groups == 1 and max(node.attrs.get("dilations") or (1,)) == 1
        taps = math.prod(kernel)
        return _rate(rates, groups, outputs, inputs, taps, kernel[-1] if are_adjacent else 1)
    shuffling = rates.move + estimate.speeds.copy_run / (kernel[-1] * inputs)
    return _rate(rates, 1, inputs * math.prod(kernel), outputs, 1) + shuffling


def _rate(
    rates: IntegerImages, groups: int, outputs: int, inputs: int, taps: int, run: int = 1
) -> float:
    each = max(outputs // groups, 1)
    if inputs == each == 1:
        rate = rates.result + taps * (rates.depthwise_multiply_add + 1 / outputs)
        return 2.2 * rate if outputs % rates.block else rate
    filled = -(-each // rates.block) * rates.block / each
    product = inputs * taps * rates.multiply_add * filled
    if groups == 1 and inputs % 4 == outputs % 8 == 0 and outputs >= rates.block:
        return product + rates.result + (taps - 1) * rates.tap * filled
    return 1.2 * product + 3 * rates.result + (taps > 1) * taps * (4 / run + inputs / 8) / each
