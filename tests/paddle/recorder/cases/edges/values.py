"""Feeds at the edges of what a float holds."""

import numpy as np
from variables import given

_SIZES = [1e-30, 1e-10, 3e-8, 1e-6, 1e-4, 1e-2, 0.5, 1, 3, 6, 17, 25, 60, 88, 100, 1e4, 1e10, 1e30]


def floats(*values):
    return given(list(values), dtype="float32")


def wide(limit=np.inf):
    """Both signs of each size below the limit."""
    return floats(*(sign * size for size in _SIZES if size < limit for sign in (1, -1)))


def special():
    return floats(0.0, -0.0, -1.0, 1.0, np.inf, -np.inf, np.nan)


def relative(function, source):
    """Makes an error in a tiny result as large as any other."""
    return function(source) / source
