"""Keeps integer kernels from saturating on the weights of a quantized program.

x86 without VNNI adds two products of a uint8 and an int8 in 16 bits. That fits if the input's codes
stay below 128, as they do after a Relu. Other layers get uint8 weights, whose kernels are exact.
"""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Node, Value
from graphopt.paddle.emitter import Emitter

_MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def _dequantizer(x: Value) -> Node | None:
    while x.producer is not None and x.producer.op in _MOVES:
        x = x.producer.inputs[0]
    return x.made_by("DequantizeLinear")


def avoid_saturation(b: Emitter) -> None:
    for node in list(b.model.walk()):
        if node.op not in ("Conv", "ConvTranspose", "MatMul"):
            continue
        data, weight = map(_dequantizer, node.inputs[:2])
        if data is None or weight is None or data.inputs[2].scalar == 0:
            continue
        levels, steps, _ = weight.inputs
        if levels.dtype == dtypes.INT8 and levels.tensor is not None:
            shifted = b.constant(levels.tensor.numpy().view(np.uint8) ^ 128, name=levels.name)
            weight.connect([shifted, steps, b.constant(np.full(steps.shape or (), 128, np.uint8))])
