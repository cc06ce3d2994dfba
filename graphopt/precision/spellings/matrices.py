"""The tensors that a layer's matrices are stored as, in a form."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphopt.ir.proto import TensorProto
from graphopt.ir.tensor import Array, Tensor
from graphopt.precision.forms import BLOCK, BLOCKS, ProductForm
from graphopt.precision.kernels import Kernel, weight_grid
from graphopt.precision.layer import Calibration
from graphopt.precision.layers.matrices import Matrix
from graphopt.precision.layers.products import Products
from graphopt.precision.methods.blocks import Blocks, Feedback, best_ranges, round_blocks
from graphopt.precision.methods.rounding import Rounded, error_feedback, round_weights
from graphopt.precision.store import Store

_CHUNK = 1 << 21  # weights that are rounded at a time, to bound the memory


class Stored(NamedTuple):
    levels: Tensor
    scales: Tensor
    shift: Array | None  # what centring takes from the result, for the bias to give back
    # Of fitted blocks, whose `scales` are multiples of one unit for each output:
    units: Tensor | None = None
    zeros: Tensor | None = None


def stored_weights(
    layer: Products, index: int, form: ProductForm, calibration: Calibration
) -> list[Stored]:
    if (blocks := form.fitted) is not None:
        fitted = _fitted(layer, form.bits, blocks, calibration)
        return calibration.store.once((layer.operator, index, form), lambda: list(fitted))
    key = layer.operator, index, weight_grid(form.scheme, calibration.target), form.preparation
    return calibration.store.once(key, lambda: list(_rounded(layer, form, calibration)))


def _fitted(
    layer: Products, bits: int, blocks: Blocks, calibration: Calibration
) -> Iterator[Stored]:
    samples, tensor = layer.samples(calibration), calibration.store.tensor
    assert samples is not None
    feedback = Feedback.of(samples)

    def rounded(weights: Array) -> tuple[Array, ...]:
        """With the outputs first, as MatMulNBits has them."""
        ranges, _ = best_ranges(weights, bits, blocks, feedback.powers)
        levels = round_blocks(weights, bits, ranges, feedback).T
        levels, zeros = levels.reshape(len(levels), -1, blocks.size), ranges.zeros.T
        if bits == 4:
            levels, zeros = (
                _nibbles(levels),
                _nibbles(np.pad(zeros, [(0, 0), (0, len(zeros.T) % 2)])),
            )
        return levels, ranges.multiples.T, ranges.units[:, None], zeros

    for matrix in layer.matrices:
        parts = [rounded(np.ascontiguousarray(chunk)) for chunk in _chunks(matrix.numbers())]
        levels, scales, units, zeros = (tensor(np.concatenate(p)) for p in zip(*parts, strict=True))
        yield Stored(levels, scales, None, units, zeros if blocks.has_zeros else None)


def _chunks(numbers: Array) -> Iterator[Array]:
    step = max(_CHUNK // len(numbers), 1024)
    return (numbers[:, at : at + step] for at in range(0, numbers.shape[1], step))


def _rounded(layer: Products, form: ProductForm, calibration: Calibration) -> Iterator[Stored]:
    preparation, grid = form.preparation, weight_grid(form.scheme, calibration.target)
    kernel, feedback = layer.kernel(form.scheme, calibration), None
    # What suits a product makes the rows of a tied table worse.
    if not layer.lookups and (samples := layer.samples(calibration)) is not None:
        feedback = error_feedback(preparation.data(samples))
    for matrix in layer.matrices:
        chunks = _chunks(numbers := matrix.numbers())
        parts = [round_weights(preparation.weights(chunk), grid, feedback) for chunk in chunks]
        whole = Rounded(*(np.concatenate(each, 1) for each in zip(*parts, strict=True)))
        shift = None if preparation.centre is None else preparation.centre @ numbers
        yield Stored(*_tensors(whole, matrix, form, kernel, calibration.store), shift)


def _tensors(
    rounded: Rounded, matrix: Matrix, form: ProductForm, kernel: Kernel | None, store: Store
) -> tuple[Tensor, Tensor]:
    (levels, scales), tensor = rounded, store.tensor
    if form.scheme not in BLOCKS:
        return tensor(levels.T if matrix.lookups else levels), tensor(scales[0])
    if kernel is Kernel.DEQUANTIZE:
        packed = _nibbles(levels.reshape(-1).view(np.uint8) & 15)
        return tensor(packed, TensorProto.INT4, levels.shape), tensor(scales)
    unsigned = (levels.T.astype(np.int16) + 2 ** (form.bits - 1)).astype(np.uint8)
    blocks = unsigned.reshape(len(unsigned), -1, BLOCK)
    return tensor(_nibbles(blocks) if form.bits == 4 else blocks), tensor(scales.T)


def _nibbles(numbers: Array) -> Array:
    """Two to a byte along the last axis, the first in the low half."""
    return np.asarray(numbers[..., ::2] | numbers[..., 1::2] << 4)
