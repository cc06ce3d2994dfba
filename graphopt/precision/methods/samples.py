"""Rows of a product's input, as calibration saw them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir.tensor import Array

_MOST_ROWS = 2048  # of all sets together, to bound the disk and the time
_STAND_IN_ROWS = 32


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


class Samples(NamedTuple):
    rows: Array
    starts: Array  # of each input set

    @staticmethod
    def of(sets: Sequence[Array]) -> "Samples | None":
        sets = [rows for rows in sets if len(rows)]
        if not sets or not all(np.isfinite(rows).all() for rows in sets):
            return None
        return Samples(np.concatenate(sets), np.cumsum([0, *map(len, sets[:-1])]))

    @staticmethod
    def stand_in(inputs: int) -> "Samples":
        rows = np.random.default_rng(0).standard_normal((_STAND_IN_ROWS, inputs), np.float32)
        return Samples(rows, np.zeros(1, int))

    def first_sets(self, most_rows: int) -> "Samples":
        count = max(int(np.searchsorted(self.starts, most_rows)), 1)
        end = self.starts[count] if count < len(self.starts) else len(self.rows)
        return Samples(self.rows[:end], self.starts[:count])
