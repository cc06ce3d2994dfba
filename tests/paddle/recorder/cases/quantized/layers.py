"""Quantized layers, as PaddleSlim writes them."""

import numpy as np
import paddle
from variables import MAJOR, F, nn, numbers


def stored(values, dtype="float32"):
    values = np.asarray(values, dtype)
    start = nn.initializer.Assign(values)
    return paddle.create_parameter(list(values.shape), dtype, default_initializer=start)


def appended_op(kind, inputs, outputs, **attrs):
    """The first output. Paddle 3 takes the inputs and attributes in this order."""
    if MAJOR == 3:
        made = getattr(paddle._C_ops, kind)(*inputs.values(), *attrs.values())
        return paddle.utils.flatten(made)[0]
    helper = paddle.base.layer_helper.LayerHelper(kind)
    made = {slot: helper.create_variable_for_type_inference("float32") for slot in outputs.split()}
    given = {slot: each for slot, each in inputs.items() if each is not None}
    helper.append_op(type=kind, inputs=given, outputs=made, attrs=attrs)
    return next(iter(made.values()))


def linear_op(kind, source, scale, axis=-1, bits=8, rounding=0, observes=False):
    scale, top = np.atleast_1d(scale), 2 ** (bits - 1) - 1
    inputs = {"X": source, "Scale": stored(scale), "ZeroPoint": stored(0 * scale)}
    attrs = {"quant_axis": axis, "bit_length": bits}
    if MAJOR == 3:
        inputs.update(InAccum=stored([0]), InState=stored([0]))
        attrs.update(qmin=-top - 1, qmax=top)
    attrs.update(round_type=rounding, is_test=True, only_observer=observes)
    return appended_op(kind + "quantize_linear", inputs, "Y", **attrs)


def pair(source, scale=1.5, *rest, **options):
    levels = linear_op("", source, scale, *rest, **options)
    return linear_op("de", levels, scale, *rest, **options)


def levels(*shape):
    return stored(np.round(numbers(shape, -127, 127)))


def weights(*shape, axis=0, frozen=True):
    scale = numbers([1 if axis < 0 else shape[axis]], 0.3, 1)
    if frozen:
        return linear_op("de", levels(*shape), scale, axis)
    return pair(stored(numbers(shape, -1, 1)), scale, axis)


def convolutions(source, bias=False, norm=False, **options):
    for index in range(2):
        source = F.conv2d(pair(source, 1.5 + index), weights(4, 4, 3, 3, **options), padding=1)
        if bias:
            source = source + stored(numbers([4])).reshape([1, 4, 1, 1])
        if norm:
            source = F.batch_norm(source, *(stored(numbers([4], 0.5, 1)) for _ in range(4)))
        source = F.relu(source)
    return pair(source, 9.0)


def dense(source, axis=1, **options):
    return F.linear(pair(source), weights(4, 3, axis=axis, **options), stored(numbers([3])))


def moving(kind, source, rounding=1):
    inputs = {"X": source, "InScale": stored([1.5]), "InAccum": None, "InState": None}
    attrs = {"moving_rate": 0.9, "bit_length": 8, "is_test": True, "round_type": rounding}
    return appended_op(f"fake_{kind}_moving_average_abs_max", inputs, "Out OutScale", **attrs)


def measured(kind, source, **attrs):
    attrs = {"bit_length": 8, "round_type": 1, **attrs}
    return appended_op(f"fake_{kind}_abs_max", {"X": source}, "Out OutScale", **attrs)


def frozen_product(source, by_channel):
    """The early format multiplies the levels, and scales the result."""
    product = moving("quantize", source) @ levels(4, 3)
    if not by_channel:
        inputs = {"X": product, "Scale": stored([1.5])}
        return appended_op("fake_dequantize_max_abs", inputs, "Out", max_range=20000.0)
    inputs = {"X": product, "Scales": [stored([0.5, 0.7, 0.9]), stored([1.5])]}
    attrs = {"quant_bits": [8, 8], "quant_axis": 1, "x_num_col_dims": 1}
    return appended_op("fake_channel_wise_dequantize_max_abs", inputs, "Out", **attrs)


def early_convolution(source):
    product = F.conv2d(moving("quantize", source), levels(3, 4, 1, 1))
    inputs = {"X": product, "Scales": [stored([0.5, 0.7, 0.9]), stored([1.5])]}
    attrs = {"quant_bits": [8, 8], "quant_axis": 0, "x_num_col_dims": 1}
    result = appended_op("fake_channel_wise_dequantize_max_abs", inputs, "Out", **attrs)
    result = F.batch_norm(result, *(stored(numbers([3], low, 1)) for low in (-1, 0.5, -1, 0.5)))
    return moving("quantize_dequantize", F.max_pool2d(F.relu6(result), 2))
