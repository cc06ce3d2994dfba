"""Normalizing layers, softmax and dropout."""

from collections.abc import Sequence
from functools import reduce

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import integer_layers, lod
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, axis_of, fixed_size, rank
from graphopt.paddle.ops.convolution import channels_first
from graphopt.paddle.structure import uses_stored_statistics


def _scaled_and_shifted(op: Call, b: Emitter, x: Value, axis: int = 1) -> Value:
    for slot, apply in (("Scale", b.Mul), ("Bias", b.Add)):
        if (operand := op.optional(slot)) is not None:
            x = apply(x, b.aligned(operand, axis, rank(x)))
    return x


def _affine(op: Call, b: Emitter, x: Value, *sizes: int | Value) -> list[Value]:
    """Scale and Bias, which ONNX requires."""
    neutral = {"Scale": 1, "Bias": 0}
    return [op.optional(slot) or b.full(fill, x.dtype, *sizes) for slot, fill in neutral.items()]


def _in_quantized_layer(
    op: Call, b: Emitter, operands: Sequence[Value], epsilon: float
) -> Value | None:
    x, *rest = operands
    layer = integer_layers.quantized_layer(op.state, x)
    if layer is None or layer.op != "Conv":
        return None
    numbers = [each for each in map(integer_layers.stored, rest) if each is not None]
    if len(numbers) != len(rest):
        return None
    gain, shift, mean, variance = (each.reshape(-1, *[1] * (rank(x) - 2)) for each in numbers)
    gain = gain / (variance + epsilon) ** 0.5
    return integer_layers.folded(b, layer, gain, shift - mean * gain)


@converts("batch_norm", "sync_batch_norm", out="Y", lod="X")
def batch_norm(op: Call, b: Emitter) -> Result:
    op.ignore("use_global_stats", "trainable_statistics", "momentum", "MomentumTensor")
    x, epsilon, stored = (
        op.input(),
        op.number("epsilon", 1e-5),
        op.inputs("Mean") + op.inputs("Variance"),
    )
    channel = rank(x) - 1 if op.channels_last("data_layout") else 1
    if uses_stored_statistics(op.operator):
        operands = b.move_axis(x, channel, 1), *_affine(op, b, x, b.size(stored[0], 0)), *stored
        if (joined := _in_quantized_layer(op, b, operands, epsilon)) is not None:
            return joined
        return b.move_axis(b.BatchNormalization(*operands, epsilon=epsilon), 1, channel)
    axes = [axis for axis in range(rank(x)) if axis != channel]
    mean = b.ReduceMean(x, axes=axes)
    centered = b.Sub(x, mean)
    variance = b.ReduceMean(b.Mul(centered, centered), axes=axes)
    y = _scaled_and_shifted(op, b, b.Div(centered, b.Sqrt(b.Add(variance, epsilon))), channel)
    kept = op.scalar("momentum", x.dtype, 0.9, "MomentumTensor")
    mean_out, variance_out = (
        b.Add(b.Mul(old, kept), b.Mul(b.flat(new), b.Sub(1, kept)))
        for old, new in zip(stored, (mean, variance), strict=True)
    )
    return {"Y": y, "MeanOut": mean_out, "VarianceOut": variance_out}


@converts("layer_norm", out="Y", lod="X")
def layer_norm(op: Call, b: Emitter) -> Result:
    x = op.input()
    axis = axis_of(x, op.integer("begin_norm_axis", 1))
    affine = _affine(op, b, x, *b.sizes(x, axis))
    if axis < rank(x) - 1:
        affine = [b.reshape(each, *b.sizes(x, axis)) for each in affine]
    return b.LayerNormalization(x, *affine, axis=axis, epsilon=op.number("epsilon", 1e-5))


@converts("instance_norm", out="Y", lod="X")
def instance_norm(op: Call, b: Emitter) -> Result:
    x, epsilon = op.input(), op.number("epsilon", 1e-5)
    return b.InstanceNormalization(x, *_affine(op, b, x, b.size(x, 1)), epsilon=epsilon)


@converts("group_norm", out="Y", lod="X")
@channels_first("X", "data_layout")
def group_norm(op: Call, b: Emitter, x: Value) -> Value:
    groups, epsilon = op.integer("groups"), op.number("epsilon", 1e-5)
    grouped = b.Reshape(x, shape=[0, groups, -1])
    neutral = (b.full(fill, x.dtype, groups) for fill in (1, 0))
    normal = b.InstanceNormalization(grouped, *neutral, epsilon=epsilon)
    return _scaled_and_shifted(op, b, b.reshape_like(normal, x))


@converts("affine_channel", lod="X")
def affine_channel(op: Call, b: Emitter) -> Result:
    x = op.input()
    return _scaled_and_shifted(op, b, x, rank(x) - 1 if op.channels_last("data_layout") else 1)


@converts("data_norm", out="Y", lod="X")
def data_norm(op: Call, b: Emitter) -> Result:
    op.ignore("epsilon", "summary_decay_rate", "sync_stats", "data_layout")
    op.choice("slot_dim", [-1], -1)
    count = op.input("BatchSize")
    centered = b.Sub(op.input(), b.Div(op.input("BatchSum"), count))
    return b.Mul(centered, b.Sqrt(b.Div(count, op.input("BatchSquareSum"))))


@converts("lrn", lod="X")
@channels_first("X")
def local_response(op: Call, b: Emitter, x: Value) -> Value:
    """ONNX divides alpha by the size, and Paddle doesn't."""
    size = op.integer("n", 5)
    alpha, beta, bias = op.number("alpha", 1e-4), op.number("beta", 0.75), op.number("k", 2)
    if not op.state.trains:
        return b.LRN(x, size=size, alpha=alpha * size, beta=beta, bias=bias)
    before, channels = (size - 1) // 2, fixed_size(x, 1)
    squares = b.Pad(b.Mul(x, x), pads=[0, before, 0, 0, 0, size - 1 - before, 0, 0])
    total = reduce(b.Add, [b.cut(squares, first, first + channels, 1) for first in range(size)])
    return b.Mul(x, b.Pow(b.Add(b.Mul(total, alpha), bias), -beta))


@converts("norm", lod="X")
def unit_length(op: Call, b: Emitter) -> Result:
    x = op.input()
    squares = b.ReduceSum(b.Mul(x, x), axes=[op.integer("axis", 1)])
    length = b.Sqrt(b.Add(squares, op.number("epsilon", 1e-10)))
    return {"Out": b.Div(x, length), "Norm": length}


@converts("softmax", "log_softmax", lod="X")
def softmax(op: Call, b: Emitter) -> Result:
    op.ignore("data_format")
    x = op.input()
    axis = axis_of(x, op.integer("axis", -1))
    return b.Softmax(x, axis=axis) if op.type == "softmax" else log_softmax(op, b, x, axis)


def log_softmax(op: Call, b: Emitter, x: Value, axis: int) -> Value:
    """Paddle lets no element lie more than 64 below the largest, but its gradient does."""
    y = b.LogSoftmax(x, axis=axis)
    return y if op.state.trains else b.Max(y, b.Sub(b.ReduceMax(y, axes=[axis]), 64))


@converts("dropout", lod="X")
def dropout(op: Call, b: Emitter) -> Result:
    """While training, the elements that it drops are others than Paddle's."""
    op.ignore("seed", "fix_seed", "Seed")
    x, rate = op.input(), op.number("dropout_prob", 0.5)
    kinds = ("downgrade_in_infer", "upscale_in_train")
    upscales = op.choice("dropout_implementation", kinds, kinds[0]) == kinds[1]
    if op.flag("is_test") or rate == 0:
        return x if upscales else b.times(x, 1 - rate)
    kept = b.GreaterOrEqual(b.RandomUniformLike(x, dtype=dtypes.FLOAT), rate)
    return b.Where(kept, b.times(x, 1 / (1 - rate) if upscales and rate < 1 else 1), 0)


@converts("add_position_encoding", lod="X")
def position_encoding(op: Call, b: Emitter) -> Result:
    x = op.input()
    half = fixed_size(x, -1) // 2
    steps = b.count_to(b.size(x, 1)) if rank(x) == 3 else lod.places(b, op.lod()[0])[1]
    periods = [1e4 ** (index / (half - 1) if half > 1 else 1) for index in range(half)]
    angles = b.Div(b.Cast(b.Unsqueeze(steps, axes=[1]), to=x.dtype), b.constant(periods, x.dtype))
    waves = b.Concat(b.Sin(angles), b.Cos(angles), axis=1)
    return b.Add(b.times(x, op.number("alpha", 1)), b.times(waves, op.number("beta", 1)))
