"""GroupNormalization, which torch spells as an InstanceNormalization between two Reshapes."""

from collections.abc import Mapping

import numpy as np

from graphopt.ir import dims
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.passes.affine import as_affine, narrowed, per_channel
from graphopt.passes.reshaping import viewed


@rule("Reshape", since=21)
def fuse_group_normalization(node: Node, build: Builder) -> Mapping[Value, Value] | None:
    norm = node.inputs[0].only_made_by("InstanceNormalization")
    x = None if norm is None else viewed(norm.inputs[0])
    if norm is None or x is None or x.shape is None:
        return None
    if not build.target.has_kernel("GroupNormalization", x.dtype):
        return None
    grouped, shape = norm.inputs[0].shape, x.shape
    if grouped is None or len(shape) < 3 or shape != node.output.shape or shape[0] != grouped[0]:
        return None
    channels, groups = shape[1], grouped[1]
    if not isinstance(channels, int) or not isinstance(groups, int) or not 0 < groups <= channels:
        return None
    gain, bias = norm.inputs[1].array, norm.inputs[2].array
    if channels % groups or gain is None or bias is None:
        return None
    if not build.target.tolerates("GroupNormalization") and not all(map(dims.positive, shape)):
        return None
    gain, bias = (np.repeat(each, channels // groups) for each in (gain, bias))
    last = node.output
    # The gain and bias that follow come along, or the edit would grow the file.
    while (step := as_affine(last.only_user)) is not None and last.only_user is not None:
        scale, shift = (per_channel(c, len(shape), 1, channels) for c in step[1:])
        if scale is None or shift is None or last.only_user.graph is not node.graph:
            break
        gain, bias, last = gain * scale, bias * scale + shift, last.only_user.output
    parameters = [narrowed(each, x.dtype) for each in (gain, bias)]
    if any(each is None for each in parameters):
        return None
    epsilon = norm.attrs.get("epsilon")
    return {last: build.GroupNormalization(x, *parameters, num_groups=groups, epsilon=epsilon)}
