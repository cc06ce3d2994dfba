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
from graphopt.precision.methods.rounding import Rounded, error_feedback, round_weights
from graphopt.precision.store import Store

_CHUNK = 1 << 21  # weights that are rounded at a time, to bound the memory


class Stored(NamedTuple):
    levels: Tensor
    scales: Tensor
    shift: Array | None  # what centring takes from the result, for the bias to give back


def stored_weights(
    layer: Products, index: int, form: ProductForm, calibration: Calibration
) -> list[Stored]:
    key = layer.operator, index, weight_grid(form.scheme, calibration.target), form.preparation
    return calibration.store.once(key, lambda: list(_rounded(layer, form, calibration)))


def _rounded(layer: Products, form: ProductForm, calibration: Calibration) -> Iterator[Stored]:
    preparation, grid = form.preparation, weight_grid(form.scheme, calibration.target)
    kernel, feedback = layer.kernel(form.scheme, calibration), None
    # What suits a product makes the rows of a tied table worse.
    if not layer.lookups and (samples := layer.samples(calibration)) is not None:
        feedback = error_feedback(preparation.data(samples))
    for matrix in layer.matrices:
        numbers, step = matrix.numbers(), max(_CHUNK // layer.inputs, 1024)
        chunks = (numbers[:, at : at + step] for at in range(0, numbers.shape[1], step))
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
