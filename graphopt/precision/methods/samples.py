"""Rows of a product's input, as calibration saw them."""

import math
from collections.abc import Sequence

import numpy as np

from graphopt.ir.tensor import Array

_MOST_ROWS = 2048  # of all sets together, to bound the disk and the time
_STAND_IN_ROWS = 32
_GIANT = 10  # times the usual size of a row


def some_rows(data: Array, share: float, rng: np.random.Generator) -> Array:
    """With the row that holds the largest number, since that sets the range of all."""
    rows, quota = data.reshape(-1, data.shape[-1]), math.ceil(_MOST_ROWS * share)
    if len(rows) <= quota:
        return rows
    picked = rng.choice(len(rows), quota, replace=False)
    picked[0] = np.abs(rows).max(1).argmax()
    return np.asarray(rows[picked])


def some_pixels(image: Array, share: float, rng: np.random.Generator) -> Array:
    return some_rows(np.moveaxis(image, 1, -1), share, rng)


def mean_square(data: Array, _share: float, _rng: np.random.Generator) -> float:
    finite = np.nan_to_num(data, posinf=0, neginf=0)
    return float(np.square(finite, dtype=float).sum() / max(data.size, 1))


def joined(visits: Sequence[Array]) -> Array | None:
    """None if there are no rows, or if a number is not finite."""
    visits = [rows for rows in visits if len(rows)]
    if not visits or not all(np.isfinite(rows).all() for rows in visits):
        return None
    return np.concatenate(visits)


def without_giants(rows: Array) -> Array:
    """A language model's first token is hundreds of times the size of the others in some layers.

    A normalization follows, so its errors count only in proportion to that size.
    """
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    most = _GIANT * np.median(sizes)
    return np.asarray(rows * (most / np.maximum(sizes, most))) if most else rows


def stand_in(inputs: int) -> Array:
    return np.random.default_rng(0).standard_normal((_STAND_IN_ROWS, inputs), np.float32)
