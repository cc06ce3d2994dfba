"""Layers with constant weights, seen as one thing: channels in, channels out, and a bias."""

from dataclasses import dataclass

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array, Tensor
from graphopt.passes.affine import narrowed
from graphopt.passes.matching import is_unscaled_product

LAYERS = (*facts.PRODUCTS, *facts.ops_with(Trait.NORMALIZES))


@dataclass
class Layer:
    node: Node
    weight: Tensor
    axis: int  # of the channels, in the data
    grid: tuple[int, int, int, int]  # the weight as (groups, rows, columns, window)
    outputs_first: bool  # whether the rows are the output channels

    @property
    def inputs(self) -> int:
        return self.grid[0] * self.grid[2 if self.outputs_first else 1]

    @property
    def outputs(self) -> int:
        return self.grid[0] * self.grid[1 if self.outputs_first else 2]

    @property
    def takes_bias(self) -> bool:
        return self.node.op not in ("MatMul", "RMSNormalization")

    def along(self, factors: Array, outputs: bool) -> Array:
        """One factor for each input or output channel, shaped to broadcast over the grid."""
        rows = outputs == self.outputs_first
        return factors.reshape((self.grid[0], -1, 1, 1) if rows else (self.grid[0], 1, -1, 1))

    def largest_weight(self) -> float:
        numbers = self.weight.numpy()
        return float(max(numbers.max(), -numbers.min()))

    def response(self, shift: Array) -> Array:
        """What each output gains when each input is shifted."""
        window_sums = self.weight.numpy().reshape(self.grid).sum(3, np.float64, keepdims=True)
        gains = (window_sums * self.along(shift, False)).sum(2 if self.outputs_first else 1)
        return np.asarray(gains.reshape(-1))

    def rebuilt(
        self, build: Builder, data: Value, factors: Array | None, gain: Array, shift: Array
    ) -> Value | None:
        """On `data`, with the weight times `factors`, and the bias times `gain` plus `shift`."""
        node, dtype = self.node, self.weight.dtype
        inputs: list[Value | None] = [data, *node.inputs[1:]]
        inputs += [None] * (3 - len(inputs)) if self.takes_bias else []
        old = node.input(2)
        if shift.any() or (old is not None and (gain != 1).any()):
            given = None if old is None else old.array
            bias = narrowed(shift if given is None else given.reshape(-1) * gain + shift, dtype)
            if bias is None:
                return None
            inputs[2] = build.constant(bias, name=(old or node.inputs[1]).name)
        if factors is not None and (factors != 1).any():
            if build.budget.growth(self.weight.nbytes, [node.output]) is None:
                return None  # other layers share the weight
            weight = _times(self.weight.numpy().reshape(self.grid), factors, dtype)
            if weight is None:
                return None
            inputs[1] = build.constant(weight.reshape(self.weight.shape), name=node.inputs[1].name)
        return build.like(node, inputs).output


def _times(weight: Array, factors: Array, dtype: int) -> Array | None:
    # A factor of 0 makes NaN of an infinity either way, but a tiny one could underflow to 0.
    if ((factors != 0) & (abs(factors) < 2**-60)).any():
        return None
    with np.errstate(over="ignore"):
        return narrowed(weight * factors.astype(np.result_type(weight, np.float32)), dtype)


def as_layer(node: Node | None) -> Layer | None:
    if node is None or node.op not in LAYERS or len(node.outputs) != 1 or len(node.inputs) < 2:
        return None
    weight, bias, rank = node.inputs[1].tensor, node.input(2), node.inputs[0].rank
    if weight is None or weight.dtype not in dtypes.FLOATS or weight.dtype != node.output.dtype:
        return None
    layer = _geometry(node, weight, rank) if weight.size else None
    if layer is None or bias is None:
        return layer
    row = bias.shape in ((layer.outputs,), (1, layer.outputs))
    return layer if bias.tensor is not None and row else None


def _geometry(node: Node, weight: Tensor, rank: int | None) -> Layer | None:
    op, attrs, shape = node.op, node.attrs, weight.shape
    if op in ("Conv", "ConvTranspose"):
        groups = attrs.get("group", 1)
        if len(shape) < 3 or groups < 1 or shape[0] % groups:
            return None
        grid = groups, shape[0] // groups, shape[1], weight.size // (shape[0] * shape[1])
        return Layer(node, weight, 1, grid, op == "Conv")
    if op in facts.MATRIX_PRODUCTS:
        if len(shape) != 2 or not is_unscaled_product(node):
            return None
        return Layer(node, weight, -1, (1, shape[0], shape[1], 1), bool(attrs.get("transB")))
    if len(shape) != 1 or rank is None or attrs.get("training_mode"):
        return None
    if not facts.has(node, Trait.CHANNELS_FIRST):
        last = attrs.get("axis", -1) in (-1, rank - 1) and (node.output.shape or ())[-1:] == shape
        return Layer(node, weight, -1, (1, shape[0], 1, 1), True) if last else None
    # Before opset 21, GroupNormalization had one gain for each group.
    per_channel = (node.output.shape or ())[1:2] == shape or op != "GroupNormalization"
    return Layer(node, weight, 1, (1, shape[0], 1, 1), True) if per_channel and rank > 1 else None
