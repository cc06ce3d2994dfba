"""Shape rules for operators that keep or broadcast their inputs' shapes, and for reductions."""

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node
from graphopt.ir.shapes.analysis import Analysis, shape_rule
from graphopt.ir.shapes.common import (
    Type,
    axis_in,
    broadcast_shapes,
    type_of,
    unknown_sizes,
)


@shape_rule(*facts.ELEMENTWISE)
def elementwise(node: Node, _: Analysis) -> Type:
    if "broadcast" in node.attrs:
        raise ValueError("broadcasting before opset 7 follows other rules")
    data = node.inputs[1 if node.op == "Where" else 0]
    dtype = dtypes.BOOL if Trait.COMPARES in facts.traits(node.op) else data.dtype
    return Type(dtype, broadcast_shapes(value.shape for value in node.inputs))


@shape_rule("Identity", "Clip", "CumSum", "Trilu", "LRN", "LpNormalization", "ReverseSequence")
@shape_rule("Softmax", "LogSoftmax", "Hardmax", "MeanVarianceNormalization", "RotaryEmbedding")
@shape_rule("InstanceNormalization", "GroupNormalization", *facts.ops_with(Trait.UPDATES_ROWS))
def same_as_input(node: Node, _: Analysis) -> Type:
    return type_of(node.inputs[0])


@shape_rule("BatchNormalization")
def batch_normalization(node: Node, _: Analysis) -> list[Type]:
    return [type_of(node.inputs[0])] + [Type(node.inputs[3].dtype)] * 4


@shape_rule("LayerNormalization", "RMSNormalization")
def layer_normalization(node: Node, _: Analysis) -> list[Type]:
    data = node.inputs[0]
    dtype = node.inputs[1].dtype if node.op == "RMSNormalization" else data.dtype
    statistic = Type(node.attrs.get("stash_type", dtypes.FLOAT), unknown_sizes(data))
    return [Type(dtype, data.shape), statistic, statistic]


@shape_rule("Dropout")
def dropout(node: Node, analysis: Analysis) -> list[Type]:
    data = node.inputs[0]
    return [
        type_of(data),
        Type(dtypes.BOOL if analysis.model.opset >= 10 else data.dtype, data.shape),
    ]


@shape_rule("Cast")
def cast(node: Node, _: Analysis) -> Type:
    return Type(int(node.attrs["to"]), node.inputs[0].shape)


@shape_rule("CastLike")
def cast_like(node: Node, _: Analysis) -> Type:
    return Type(node.inputs[1].dtype, node.inputs[0].shape)


@shape_rule("RandomNormalLike", "RandomUniformLike", "Bernoulli", "EyeLike")
def like_input(node: Node, _: Analysis) -> Type:
    return Type(node.attrs.get("dtype", node.inputs[0].dtype), node.inputs[0].shape)


@shape_rule("QuantizeLinear")
def quantize(node: Node, _: Analysis) -> Type:
    zero = node.input(2)
    dtype = zero.dtype if zero else node.attrs.get("output_dtype") or dtypes.UINT8
    return Type(dtype, node.inputs[0].shape)


@shape_rule("DequantizeLinear")
def dequantize(node: Node, _: Analysis) -> Type:
    return Type(node.attrs.get("output_dtype") or node.inputs[1].dtype, node.inputs[0].shape)


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, _: Analysis) -> list[Type]:
    return [
        Type(dtypes.UINT8, node.inputs[0].shape),
        Type(dtypes.FLOAT, ()),
        Type(dtypes.UINT8, ()),
    ]


@shape_rule(*facts.REDUCTIONS)
def reduce(node: Node, _: Analysis) -> Type:
    data, keep = node.inputs[0], node.attrs.get("keepdims", 1)
    axes = facts.ints(node, "axes", ())
    if axes == () and node.attrs.get("noop_with_empty_axes"):
        return type_of(data)
    if axes == () and not keep:
        return Type(data.dtype, ())
    if data.shape is None or axes is None:
        return Type(data.dtype, unknown_sizes(data) if keep else None)
    return Type(data.dtype, _reduced(data.shape, axes or tuple(range(len(data.shape))), keep))


@shape_rule("ArgMax", "ArgMin")
def arg_reduce(node: Node, _: Analysis) -> Type:
    shape = node.inputs[0].shape
    if shape is None:
        return Type(dtypes.INT64)
    axes = (node.attrs.get("axis", 0),)
    return Type(dtypes.INT64, _reduced(shape, axes, node.attrs.get("keepdims", 1)))


def _reduced(shape: dims.Shape, axes: tuple[int, ...], keep: int) -> list[Dim]:
    gone = {axis_in(axis, len(shape)) for axis in axes}
    return [1 if i in gone else size for i, size in enumerate(shape) if keep or i not in gone]


@shape_rule(facts.GRADIENT)
def gradient(node: Node, _: Analysis) -> list[Type]:
    return [type_of(value) for value in node.inputs]


@shape_rule(*facts.ops_with(Trait.OPTIMIZER))
def optimizer(node: Node, _: Analysis) -> list[Type]:
    """The inputs are rate, step, n variables, n gradients and the accumulators."""
    count = len(node.inputs) - 2 - len(node.outputs)
    state = node.inputs[2 : 2 + count] + node.inputs[2 + 2 * count :]
    gradients = node.inputs[2 + count : 2 + 2 * count]
    types = []
    for index, value in enumerate(state):
        group = [*state[index % count :: count], gradients[index % count]]
        alike = all(other.shape == value.shape for other in group)
        types.append(Type(value.dtype, value.shape if alike else None))
    return types
