"""Puts the layers of a quantized program in the form that a runtime takes for an integer kernel.

That is a Conv or MatMul of two DequantizeLinear nodes, with nothing between it and the next
QuantizeLinear.
"""

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.graph import Node, Value
from graphopt.ir.shapes.common import spreads_to
from graphopt.ir.tensor import Array
from graphopt.paddle.emitter import Emitter, rank
from graphopt.paddle.state import State

MIDDLE = 128  # the uint8 that stands for 0 among signed levels
_VIEWS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_LARGEST_BIAS = 2**30  # in steps of the sum, as the runtime holds it in an int32


def stored(x: Value) -> Array | None:
    tensor, shape = x.behind(*_VIEWS).tensor, dims.static(x.shape)
    return None if tensor is None or shape is None else tensor.numpy().reshape(shape)


def stored_levels(b: Emitter, x: Value) -> Value | None:
    """As int8, if `x` is stored and all its numbers fit."""
    numbers = stored(x)
    if numbers is None or not np.array_equal(numbers, np.rint(numbers).clip(-MIDDLE, MIDDLE - 1)):
        return None
    return b.constant(numbers, dtypes.INT8, f"{x.behind('Identity').name}.levels")


def sole_maker(state: State, x: Value, *ops: str) -> Node | None:
    """The node that made `x`, if nothing else in the program reads the result."""
    while state.is_read_once(x):
        if (copy := x.made_by("Identity")) is None:
            return x.made_by(*ops)
        x = copy.inputs[0]
    return None


def quantized_layer(state: State, x: Value) -> Node | None:
    layer = sole_maker(state, x, "Conv", "MatMul")
    is_quantized = layer is not None and _dequantizer(layer.inputs[0]) is not None
    return layer if is_quantized and not state.trains else None


def folded(b: Emitter, layer: Node, scale: Array | float, shift: Array | float) -> Value | None:
    """`layer * scale + shift` as one layer with the same levels. Both broadcast to its output."""
    data, weight = _dequantizer(layer.inputs[0]), layer.inputs[1].behind("Identity")
    axis, place = (0, 1) if layer.op == "Conv" else (1, rank(layer.output) - 1)
    count = weight.shape[axis] if weight.shape and rank(weight) > 1 else None
    if data is None or not isinstance(count, int) or (axis and rank(weight) != 2):
        return None
    row = tuple(count if each == place else 1 for each in range(rank(layer.output)))
    if not all(spreads_to(np.shape(each), row) for each in (scale, shift)):
        return None
    gains, shifts = (np.broadcast_to(each, row).ravel() for each in (scale, shift))
    levels, steps = _levels_and_steps(b, weight, axis)
    old_bias, data_step = layer.input(2), data.inputs[1].scalar
    bias = np.zeros(count) if old_bias is None else stored(old_bias)
    if levels is None or steps is None or bias is None or data_step is None:
        return None
    steps, bias = np.asarray(steps * gains, np.float32), bias * gains + shifts
    if bias.any() and (axis or not (abs(bias) < abs(steps * data_step) * _LARGEST_BIAS).all()):
        return None
    weight = b.DequantizeLinear(levels, steps, np.zeros(count, np.int8), axis=axis)
    inputs = [layer.inputs[0], weight, np.asarray(bias, np.float32) if bias.any() else None]
    return b.node(layer.op, inputs, layer.attrs).output


def _levels_and_steps(b: Emitter, weight: Value, axis: int) -> tuple[Value | None, Array | None]:
    """In the early format, a layer's weight is the levels themselves."""
    maker = weight.made_by("DequantizeLinear")
    if maker is None:
        return stored_levels(b, weight), np.ones(())
    levels, steps, _ = maker.inputs
    fits = levels.dtype == dtypes.INT8 and (steps.rank == 0 or maker.attrs.get("axis") == axis)
    return levels if fits else None, stored(steps)


def _dequantizer(x: Value) -> Node | None:
    return x.behind(*_VIEWS, "Transpose").made_by("DequantizeLinear")


def finish_layers(b: Emitter) -> None:
    """What depends on a layer's readers, and so waits until the whole program is converted."""
    for node in list(b.model.walk()):
        if node.op not in ("Conv", "ConvTranspose", "MatMul"):
            continue
        data, weight = map(_dequantizer, node.inputs[:2])
        if data is not None and weight is not None:
            _avoid_saturation(b, data, weight)
            _keep_from_gemm(b, node)


def _avoid_saturation(b: Emitter, data: Node, weight: Node) -> None:
    """x86 without VNNI adds two products of a uint8 and an int8 in 16 bits.

    That fits if the input's codes stay below 128, as they do after a Relu. Other layers get uint8
    weights, whose kernels are exact.
    """
    levels, steps, _ = weight.inputs
    if data.inputs[2].scalar != 0 and levels.dtype == dtypes.INT8 and levels.tensor is not None:
        shifted = b.constant(levels.tensor.numpy().view(np.uint8) ^ MIDDLE, name=levels.name)
        zeros = b.constant(np.full(steps.shape or (), MIDDLE, np.uint8))
        weight.connect([shifted, steps, zeros])


def _keep_from_gemm(b: Emitter, layer: Node) -> None:
    """A product of matrices and its bias become a Gemm, which has no exact integer kernel."""
    data, weight = (
        each.behind("Identity").made_by("DequantizeLinear") for each in layer.inputs[:2]
    )
    old, user = layer.output, layer.output.only_user
    if data is None or weight is None or user is None or (layer.op, user.op) != ("MatMul", "Add"):
        return
    by_row = data.inputs[1].rank or (weight.inputs[1].rank and weight.attrs.get("axis") != 1)
    if by_row or old.rank != 2 or data.inputs[0].dtype != dtypes.UINT8:
        return
    zero = np.asarray(stored(weight.inputs[2])).ravel()[0]
    with b.inside(layer.graph):
        sums = b.MatMulInteger(data.inputs[0], weight.inputs[0], data.inputs[2], zero)
        new = b.Mul(b.Cast(sums, to=dtypes.FLOAT), b.Mul(data.inputs[1], weight.inputs[1]))
    new.name, old.name = old.name, new.name
    user.substitute(old, new)
