"""Tells learned weights from numbers that a person wrote, such as 3, 0.299 or 1/255."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.tensor import Tensor

_FEWEST = 8  # different numbers that are no simple fractions
_HEAD = 1 << 16  # bytes that are read
_SAMPLE = 64  # numbers that are looked at
_DENOMINATORS = np.arange(1.0, 1025)


def is_learned(tensor: Tensor | None) -> bool:
    if tensor is None or tensor.dtype not in dtypes.FLOATS or tensor.size < _FEWEST:
        return False
    numbers = np.unique(np.frombuffer(tensor.head(_HEAD), dtypes.NATIVE[tensor.dtype]))
    numbers = numbers[abs(numbers) < 2**14]
    multiples = np.outer(numbers[:: len(numbers) // _SAMPLE + 1], _DENOMINATORS)
    whole = abs(multiples - multiples.round()) <= abs(multiples) * 2**-23
    return int((~whole.any(axis=1)).sum()) >= _FEWEST
