"""Chooses the nodes that run in integers, so that they and their edges take the least time."""

import math
from collections.abc import Collection

from graphopt.analysis.time import Estimate
from graphopt.ir.graph import Node, Value
from graphopt.precision.regions.cut import Cut
from graphopt.precision.regions.roles import Role, Roles, images_of

_FUSED_ROLES = (Role.CLAMP, Role.HARD_GATE, Role.HARD_SWISH, Role.SUM)
_LEAST_TRUE_SHARE = 0.01  # so that integers never look as slow as float
_LEAST_SHARE = 1e-3  # of the network's time: a convolution that takes less is not worth its error


def fastest_region(
    roles: Roles,
    estimate: Estimate,
    allowed: Collection[Node] | None = None,
    required: Collection[Node] = (),
) -> Roles:
    """`allowed` and `required` are convolutions. By default all are allowed."""
    cut = Cut()
    least = _LEAST_SHARE * sum(_in_float(estimate, *each) for each in roles.items())
    for node, role in roles.items():
        gain = _gain(estimate, node, role)
        if host := _host_of(node, role):
            cut.require(host, node, estimate.of(node) - _in_float(estimate, node, role))
        if role is not Role.CONVOLUTION:
            cut.prefer(node, gain - least * (role in (Role.SUM, Role.PRODUCT, Role.CURVE)))
        elif node in required:
            cut.prefer(node, math.inf)
        else:
            is_allowed = (allowed is None or node in allowed) and estimate.of(node) > least
            cut.prefer(node, gain if is_allowed else -math.inf)
    for image in images_in(roles):
        cut.bind([n if n in roles else None for n in ends_of(image)], estimate.edge(image))
    # Only after a convolution are the channels last, and a MaxPool of integers is slow otherwise.
    for node in (node for node in roles if node.op == "MaxPool"):
        cut.require(node, _convolution_before(node, roles))
    inside = cut.inside()
    return {node: role for node, role in roles.items() if node in inside}


def _gain(estimate: Estimate, node: Node, role: Role) -> float:
    """A line or a clamp mostly vanishes into the scale and the zero point."""
    in_integers = 0 if role in (Role.LINE, Role.CLAMP) else estimate.in_integers(node)
    return _in_float(estimate, node, role) - in_integers


def _in_float(estimate: Estimate, node: Node, role: Role) -> float:
    return estimate.of(node) * (estimate.speeds.fused_share if _host_of(node, role) else 1)


def _host_of(node: Node, role: Role) -> Node | None:
    """The convolution that, in float, applies this activation or Add on the way out."""
    gates = (value.made_by("HardSigmoid") for value in node.inputs)
    is_swish = role is Role.PRODUCT and any(g and g.inputs[0] in node.inputs for g in gates)
    hosts = (value.made_by("Conv") for value in node.inputs)
    return next(filter(None, hosts), None) if is_swish or role in _FUSED_ROLES else None


def _convolution_before(node: Node | None, roles: Roles) -> Node | None:
    while node in roles and node is not None and roles[node] is not Role.CONVOLUTION:
        node = images_of(node, roles[node])[0].producer
    return node if node in roles else None


def gain_of(convolution: Node, region: Roles, estimate: Estimate) -> float:
    """The time that is lost if it alone leaves the region."""
    gain = _gain(estimate, convolution, Role.CONVOLUTION)
    for image in (convolution.inputs[0], convolution.output):
        others = [node in region for node in ends_of(image) if node is not convolution]
        gain += (any(others) - (not all(others))) * estimate.edge(image)
    return gain


def true_share(region: Roles, estimate: Estimate) -> float:
    """What the whole region gains, over the sum of `gain_of`, which counts inner edges too."""
    whole = sum(_gain(estimate, *each) for each in region.items())
    edges = (image for image in images_in(region) if not all(n in region for n in ends_of(image)))
    whole -= sum(map(estimate.edge, edges))
    layers = (node for node, role in region.items() if role is Role.CONVOLUTION)
    parts = sum(gain_of(node, region, estimate) for node in layers)
    return min(max(whole / max(parts, 1), _LEAST_TRUE_SHARE), 1)


def images_in(roles: Roles) -> list[Value]:
    found = (v for node, role in roles.items() for v in (*images_of(node, role), *node.outputs))
    return list(dict.fromkeys(found))


def ends_of(image: Value) -> list[Node]:
    """The graph's sink stands in for the maker of an input."""
    return [image.producer or image.graph.sink, *image.uses]
