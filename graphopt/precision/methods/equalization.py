"""Equalizes channels (arXiv 1906.04721): a weak one gets finer levels than a strong one."""

from collections.abc import Sequence

import numpy as np

from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array
from graphopt.precision.methods.images import Seen
from graphopt.precision.regions.roles import (
    LAYERS,
    Role,
    Roles,
    bounds_of,
    channels_of,
    gated_and_gate,
    images_of,
    shares_weight,
)

_WEAKEST_CHANNEL = 0.02  # of the strongest; one that was nearly silent may not stay so


def family_of(image: Value, region: Roles) -> tuple[list[Value], bool]:
    """The images that no layer separates, and so share a spread; and whether they may have one."""
    family, is_free = [image], True
    for member in family:
        for node in (member.producer, *member.uses):
            if node is not None and node in region:
                kin = _kin(node, region[node], member)
                is_free &= kin is not None
                family += [other for other in dict.fromkeys(kin or ()) if other not in family]
    return family, is_free


def equalizer(family: Sequence[Seen]) -> Array:
    """What the channels gain, the weights that read them lose, so they are not made quite even."""
    shares = np.max([seen.peaks / (seen.peaks.max() or 1) for seen in family], 0)
    trust = min(map(_steadiness, family))
    return np.asarray(np.maximum(shares.astype(np.float64), _WEAKEST_CHANNEL) ** trust)


def _steadiness(seen: Seen) -> float:
    """Near 1 if each channel peaks alike in all input sets. If not, new ones will surprise."""
    peaks = np.maximum(seen.highs, -seen.lows)
    usual = float(np.median(peaks, 0).sum() / (peaks.max(0).sum() or 1))
    return usual * (1 - 1 / (len(peaks) + 1))


def _kin(node: Node, role: Role, image: Value) -> list[Value] | None:
    """Those that this node ties to the image. None if it needs one step for all channels."""
    images = [*images_of(node, role), *node.outputs]
    if role is Role.CONVOLUTION and image is not node.output and shares_weight(node):
        return None  # a spread would go into the weight
    if role in (Role.CONVOLUTION, Role.HARD_GATE, Role.CONCAT):
        return None if role is not Role.CONVOLUTION and image is node.output else []
    if role is Role.PRODUCT:
        gated, gate = gated_and_gate(node)
        if image is gate:  # its spread goes into the result's, which only weights can take up
            return [] if all(user.op in LAYERS for user in node.output.uses) else None
        images = [gated, node.output]
    elif role is Role.CLAMP:
        images *= bounds_of(node)[0] == 0
    elif node.op in ("Sigmoid", "Split"):
        return None
    return images if len(set(map(channels_of, images))) == 1 else None
