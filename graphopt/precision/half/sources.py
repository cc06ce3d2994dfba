"""A float16 model is quantized by way of float32. What that leaves in float gets its size back."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import LARGE
from graphopt.precision.half.copies import Copies

READERS_OF_SCALES = ("DequantizeLinear", "com.microsoft.MatMulNBits")


def has_half_weights(model: Model) -> bool:
    """Other than the scales of weights that are quantized already."""
    weights = _weights(model, dtypes.FLOAT16, LARGE)
    return any(user.op not in READERS_OF_SCALES for weight in weights for user in weight.uses)


def store_as_halves(rewriter: Rewriter) -> None:
    """The weights that lose nothing by it. A runtime widens them as it loads the model."""
    if not rewriter.target.computes_constants:
        return
    halves = Copies(rewriter, dtypes.FLOAT16, ".stored")
    # Behind a smaller weight, `simplify` would fold the Cast again.
    for weight in _weights(rewriter.model, dtypes.FLOAT, max(LARGE, 4 * rewriter.budget.per_edit)):
        numbers = np.asarray(weight.array)
        if np.array_equal(numbers, numbers.astype(np.float16)):
            with rewriter.edit("store_as_half", weight) as build:
                halves.replace(weight, halves.of(weight, build), build)


def _weights(model: Model, dtype: int, least: int) -> list[Value]:
    free = (
        value for value in model.values() if value.uses and not value.pinned and not value.protected
    )
    return [v for v in free if v.tensor and v.tensor.dtype == dtype and v.tensor.nbytes >= least]
