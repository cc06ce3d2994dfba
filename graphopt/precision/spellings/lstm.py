"""Writes an LSTM as onnxruntime's DynamicQuantizeLSTM, with ranges that no data can move.

That kernel takes one range for all of its input, and one for each step's states of a whole batch,
which would tie rows and tokens together. So both get two more channels, which hold the ends of a
fixed range and have no weights. In the state, they are units whose gates are always open.
"""

import numpy as np

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Array
from graphopt.precision.forms import LstmForm, Scheme
from graphopt.precision.kernels import Kernel, weight_grid
from graphopt.precision.methods.rounding import round_weights

_GATES = 4  # input, output, forget and cell
_FAR = 30.0  # where Sigmoid and Tanh are at their ends


def write_lstm(rewriter: Rewriter, node: Node, form: LstmForm) -> None:
    domain, _, op_type = Kernel.LSTM.value.rpartition(".")
    x, given, cell = node.inputs[0], node.input(5), node.input(6)
    directions, _, hidden = np.shape(np.asarray(node.inputs[2].array))
    with rewriter.edit("quantize_lstm", node) as build:
        (w, *of_w), (r, *of_r) = (_rounded(build, weight) for weight in node.inputs[1:3])
        x = _with_ends(build, build.Clip(x, min=form.low, max=form.high), form.low, form.high)
        if given is not None:
            given = _with_ends(build, build.Clip(given, min=-1, max=1), -1, 1)
        if cell is None:
            batch = build.Gather(build.Shape(x), build.ints([1]))
            sizes = build.ints([directions]), batch, build.ints([hidden])
            cell = build.ConstantOfShape(build.Concat(*sizes, axis=0))
        state = given, _with_ends(build, cell, -_FAR, _FAR)
        operands = x, w, r, _bias(node, directions, hidden), node.input(4), *state, None
        attrs = {"hidden_size": hidden + 2, "direction": node.attrs.get("direction")}
        made = build.node(
            op_type, [*operands, *of_w, *of_r], attrs, outputs=len(node.outputs), domain=domain
        )
        build.ancestors[made] = node
        for old, new, last in zip(node.outputs, made.outputs, (3, 2, 2), strict=False):
            if old.uses:
                rewriter.replace(old, build.Slice(new, starts=[0], ends=[hidden], axes=[last]))
    rewriter.add_import(domain)


def _with_ends(build: Builder, x: Value, low: float, high: float) -> Value:
    for end in (low, high):
        x = build.Pad(x, pads=[0, 0, 0, 0, 0, 1], value=end)
    return x


def _rounded(build: Builder, weight: Value) -> tuple[Value, Value, Array]:
    """The levels as [directions, inputs, gates * units], their scales, and their zero points."""
    numbers, grid = np.asarray(weight.array), weight_grid(Scheme.STATIC, build.target)
    directions, _, inputs = numbers.shape
    gates = np.pad(
        numbers.reshape(directions, _GATES, -1, inputs), [(0, 0), (0, 0), (0, 2), (0, 2)]
    )
    parts = [round_weights(each.reshape(-1, inputs + 2).T, grid) for each in gates]
    scales = np.concatenate([each.scales for each in parts])
    return (
        build.constant(np.stack([each.levels for each in parts]), name=f"{weight.name}.levels"),
        build.constant(np.maximum(scales, np.float32(1e-20)), name=f"{weight.name}.scales"),
        np.zeros(scales.shape, np.int8),
    )


def _bias(node: Node, directions: int, hidden: int) -> Array:
    bias = np.zeros((directions, 2 * _GATES, hidden + 2), np.float32)
    if (old := node.input(3)) is not None:
        bias[..., :hidden] = np.asarray(old.array).reshape(directions, -1, hidden)
    bias[:, :_GATES, hidden:] = _FAR
    bias[:, _GATES - 1, hidden] = -_FAR  # the cell of the unit that stays at -1
    return bias.reshape(directions, -1)
