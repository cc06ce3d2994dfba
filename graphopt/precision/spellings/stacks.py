"""Stores stacks of weights in few bits, before nodes that the runtime computes as it loads."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Tensor
from graphopt.measure.probes import Place
from graphopt.precision.forms import LstmForm, ProductForm
from graphopt.precision.kernels import weight_grid
from graphopt.precision.layer import Calibration
from graphopt.precision.layers.stacks import Stack, Stacks, input_sizes
from graphopt.precision.methods.rounding import round_weights
from graphopt.precision.spellings.lstm import write_lstm


def write_stacks(
    rewriter: Rewriter,
    chosen: Sequence[tuple[Stacks, ProductForm | LstmForm | None]],
    calibration: Calibration,
) -> None:
    for layer, form in chosen:
        if isinstance(form, LstmForm):
            write_lstm(rewriter, layer.nodes[0], form)
        elif form is not None:
            for stack in layer.stacks:
                with rewriter.edit("store_in_few_bits", stack.weight) as build:
                    rewriter.replace(stack.weight, _widened(build, stack, form, calibration))


def _widened(build: Builder, stack: Stack, form: ProductForm, calibration: Calibration) -> Value:
    key, name = (Place.of(stack.weight), form.scheme), stack.weight.name
    levels, *factors = calibration.store.once(key, partial(_stored, stack, form, calibration))
    numbers = build.Cast(build.constant(levels, name=f"{name}.levels"), to=dtypes.FLOAT)
    if form.bits == 4:
        high = build.Floor(build.Div(numbers, np.float32(16)))
        low = build.Sub(numbers, build.Mul(high, np.float32(16)))
        numbers = build.Sub(build.Concat(low, high, axis=2), np.float32(8))
    for factor in factors:
        numbers = build.Mul(numbers, build.constant(factor, name=f"{name}.scales"))
    return build.Reshape(numbers, shape=stack.weight.shape)


def _stored(stack: Stack, form: ProductForm, calibration: Calibration) -> list[Tensor]:
    """The levels as [before, blocks, inputs of a block, after], and their two factors."""
    (before, _, after), matrix = stack.shape, stack.matrix()
    sizes = input_sizes(matrix)
    rounded = round_weights(matrix / sizes, weight_grid(form.scheme, calibration.target))
    blocks = len(rounded.scales)
    levels, scales = (
        np.moveaxis(each.reshape(blocks, -1, before, after), 2, 0) for each in rounded
    )
    if form.bits == 4:  # a block's first half goes into the low halves of its bytes
        low, high = np.split((levels + 8).astype(np.uint8), 2, axis=2)
        levels = low | high << 4
    arrays = levels, scales, sizes.reshape(blocks, -1, 1)
    return [calibration.store.tensor(np.ascontiguousarray(each)) for each in arrays]
