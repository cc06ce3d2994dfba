"""Changes a product's input and weights so that the result is the same, but both round better.

The input is centred (Outlier Suppression+, arXiv 2304.09145), its large channels give part of their
size to the weights (SmoothQuant, arXiv 2211.10438), and blocks of channels are mixed by a Hadamard
matrix, which spreads what outliers are left (QuaRot, arXiv 2404.00456).
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from graphopt.ir.tensor import Array

# A channel that was silent in calibration may speak later, so these two bound its gain.
_WIDEST_GAIN = 2.0**7
_QUIETEST = 0.02  # of the mean size
_LARGE_BLOCK_FROM = 1024  # outputs, beside whose cost the mixing of 64 channels is cheap


@dataclass(frozen=True, eq=False)
class Preparation:
    """x becomes mixed((x - centre) * gains)."""

    centre: Array | None = None
    gains: Array | None = None
    block: int = 0

    @property
    def label(self) -> str:
        steps = {
            "centred": self.centre is not None,
            "smoothed": self.gains is not None,
            "rotated": self.block,
        }
        return "".join(f", {name}" for name, is_taken in steps.items() if is_taken)

    def data(self, rows: Array) -> Array:
        rows = rows if self.centre is None else rows - self.centre
        rows = rows if self.gains is None else rows * self.gains
        if not self.block:
            return rows
        return np.asarray(rows.reshape(-1, self.block) @ hadamard(self.block)).reshape(rows.shape)

    def weights(self, weights: Array) -> Array:
        weights = weights if self.gains is None else weights / self.gains[:, None]
        weights = np.ascontiguousarray(weights)
        if not self.block:
            return weights
        blocks = weights.reshape(-1, self.block, weights.shape[1])
        return np.asarray(hadamard(self.block) @ blocks).reshape(weights.shape)


PLAIN = Preparation()


@cache
def hadamard(size: int) -> Array:
    """It is symmetric, and its own inverse."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / size**0.5, np.float32)


def block_for(inputs: int, outputs: int) -> int:
    sizes = (64, 32, 16, 8)[outputs < _LARGE_BLOCK_FROM :]
    return next((size for size in sizes if inputs % size == 0), 0)


def preparations(samples: Array, weights: Array, block: int) -> list[Preparation]:
    """Those worth trying, for the columns in `weights`."""
    found = [PLAIN]
    for centre in (None, samples.mean(0)):
        rows = samples if centre is None else samples - centre
        found.append(Preparation(centre, _gains(np.abs(rows).max(0), np.abs(weights).max(1))))
        if block:
            # Once channels are mixed, the range follows from their mean squares.
            sizes = np.linalg.norm(rows, axis=0), np.linalg.norm(weights, axis=1)
            found.append(Preparation(centre, _gains(*sizes), block))
    return found + [Preparation(block=block)] * bool(block)


def _gains(data: Array, weights: Array) -> Array:
    data, weights = (each + (each.mean() * _QUIETEST or 1) for each in (data, weights))
    gains = np.sqrt(weights / data)
    return np.asarray(np.clip(gains / np.median(gains), 1 / _WIDEST_GAIN, _WIDEST_GAIN), np.float32)
