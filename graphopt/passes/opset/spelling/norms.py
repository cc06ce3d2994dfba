"""Normalizations.

The mean is taken off before squaring. onnx's own definitions subtract the square of the mean from
the mean of the squares, which loses all digits on data far from zero.
"""

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset.spelling.parts import type_of, widened
from graphopt.passes.opset.steps import attribute, known
from graphopt.passes.reshaping import shaped_like

WEIGHTS_PER_CHANNEL = 21  # before this opset, GroupNormalization had them for each group


def layer_normalization(node: Node, build: Builder) -> list[Value]:
    x, axes = widened(build, node.inputs[0]), _trailing_axes(node)
    mean = build.ReduceMean(x, axes=axes)
    centred = build.Sub(x, mean)
    spread = _root_mean_square(node, build, centred, axes)
    result = _scaled(build, build.Div(centred, spread), *node.inputs[1:])
    stash = attribute(node, "stash_type", dtypes.FLOAT)
    statistics = [build.cast(each, stash) for each in (mean, build.Reciprocal(spread))]
    return [build.cast(result, node.inputs[0].dtype), *statistics]


def rms_normalization(node: Node, build: Builder) -> list[Value]:
    x, gain = widened(build, node.inputs[0]), node.inputs[1]
    spread = _root_mean_square(node, build, x, _trailing_axes(node))
    return [build.cast(_scaled(build, build.Div(x, spread), gain), type_of(gain))]


def group_normalization(node: Node, build: Builder) -> list[Value]:
    data, *weights = node.inputs
    groups = build.Reshape(widened(build, data), shape=[0, attribute(node, "num_groups"), -1])
    centred = build.Sub(groups, build.ReduceMean(groups, axes=[2]))
    normal = build.Div(centred, _root_mean_square(node, build, centred, [2]))
    if build.opset >= WEIGHTS_PER_CHANNEL:
        normal = shaped_like(build, normal, data)
    column = [-1] + [1] * (known(normal.rank, "rank") - 2)
    result = _scaled(build, normal, *(build.Reshape(each, shape=column) for each in weights))
    if build.opset < WEIGHTS_PER_CHANNEL:
        result = shaped_like(build, result, data)
    return [build.cast(result, data.dtype)]


def mean_variance_normalization(node: Node, build: Builder) -> list[Value]:
    x, axes = widened(build, node.inputs[0]), attribute(node, "axes", (0, 2, 3)) or None
    centred = build.Sub(x, build.ReduceMean(x, axes=axes))
    spread = build.Sqrt(build.ReduceMean(build.Mul(centred, centred), axes=axes))
    spread = build.Add(spread, build.constant(attribute(node, "epsilon", 1e-9), x.dtype))
    return [build.cast(build.Div(centred, spread), node.inputs[0].dtype)]


def _trailing_axes(node: Node) -> list[int]:
    axis, rank = attribute(node, "axis", -1), node.inputs[0].rank
    if rank is None and axis < 0:
        return list(range(axis, 0))
    return list(range(known(rank, "rank"))[axis:])


def _root_mean_square(node: Node, build: Builder, x: Value, axes: list[int]) -> Value:
    mean = build.ReduceMean(build.Pow(x, build.constant(2, x.dtype)), axes=axes)
    return build.Sqrt(build.Add(mean, build.constant(attribute(node, "epsilon", 1e-5), x.dtype)))


def _scaled(build: Builder, x: Value, gain: Value, bias: Value | None = None) -> Value:
    result = build.Mul(x, build.cast(gain, x.dtype))
    return build.Add(result, build.cast(bias, x.dtype)) if bias and bias.name else result
