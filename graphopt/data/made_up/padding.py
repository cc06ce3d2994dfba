"""Masks of a batch whose rows are padded in each of the ways that a model must get right."""

from collections.abc import Sequence

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array

# A row of nothing but padding is sensitive to rounding, so it would excuse faults in the others.
PADDINGS = {"padding": ("right", "left", "holes"), "a row of padding": ("right", "all")}


def is_mask(value: Value, named: str | None) -> bool:
    has_rows = value.rank == 2 and value.dtype in dtypes.NATIVE and value.dtype != dtypes.STRING
    return has_rows and (value.name == named or "mask" in value.name.lower())


def padded(like: Array, ways: Sequence[str]) -> Array:
    """Its rows take these ways in turn."""
    positions, third = np.arange(like.shape[1]), -(-like.shape[1] // 3)
    rows = {
        "right": positions[::-1] >= third,
        "left": positions >= third,
        "holes": positions % 3 != 1,
        "all": positions < 0,
    }
    return np.asarray([rows[way] for way in ways], like.dtype)[np.arange(len(like)) % len(ways)]
