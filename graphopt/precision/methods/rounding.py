"""Rounds a matrix of weights, [inputs, outputs], to small integers.

Given samples of the inputs, each row's rounding error is made up for in the rows that are still to
be rounded, so that the layer's results stay close. That is GPTQ (arXiv 2210.17323), in the form
that needs one Cholesky factor and no inverse (QuIP, arXiv 2307.13304).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir.tensor import Array

_BATCH = 32  # rows that are compensated together, which changes only the time
_TINY = 1e-30


class Grid(NamedTuple):
    low: int
    high: int
    block: int = 0  # rows that share a scale; 0 means all
    pair_limit: int = 0  # if set, of the sum of rows 2k and 2k + 1


# x86 without VNNI adds two neighbouring products of a uint8 and an int8 in 16 bits, where
# 255 * 128 just fits. A kernel whose pairs are not known needs that of any two weights.
UNSATURATED = Grid(-64, 64)
UNSATURATED_PAIRS = Grid(-127, 127, pair_limit=128)
EIGHT_BITS = Grid(-127, 127)


class Rounded(NamedTuple):
    levels: Array  # int8, [inputs, outputs]
    scales: Array  # [blocks, outputs]

    def widened(self) -> Array:
        blocks = self.levels.reshape(len(self.scales), -1, self.levels.shape[1])
        return np.asarray(blocks * self.scales[:, None]).reshape(self.levels.shape)


def round_weights(weights: Array, grid: Grid, feedback: Array | None = None) -> Rounded:
    """`feedback` comes from `error_feedback`. The block must divide the number of rows."""
    inputs, outputs = weights.shape
    if feedback is None:
        blocks = weights.reshape(-1, grid.block or inputs, outputs)
        scales = _scales(blocks, grid)
        rounded = _levels(blocks, scales[:, None], grid).reshape(weights.shape)
        _limit_pair(rounded[: inputs - 1 : 2], rounded[1::2], grid)
        return Rounded(rounded.astype(np.int8), scales)
    step = grid.block or _BATCH
    found = [] if grid.block else [_scales(weights[None], grid)[0]]
    levels, errors = np.empty(weights.shape, np.int8), np.empty(weights.shape, np.float32)
    for start in reversed(range(0, inputs, step)):
        end = min(start + step, inputs)
        wanted = weights[start:end] + feedback[end:, start:end].T @ errors[end:]
        if grid.block:
            found.insert(0, _scales(wanted[None], grid)[0])
        for row in reversed(range(start, end)):
            owed = feedback[row + 1 : end, row] @ errors[row + 1 : end]
            level = _levels(wanted[row - start] + owed, found[0], grid)
            if row % 2 == 0 and row + 1 < inputs:
                _limit_pair(level, levels[row + 1].astype(np.float32), grid)
            levels[row] = level
            errors[row] = weights[row] - level * found[0]
    return Rounded(levels, np.stack(found))


def error_feedback(samples: Array) -> Array:
    """From rows of the layer's input: at [j, k], how much of row j's error row k takes on."""
    factor = np.linalg.cholesky(damped_moments(samples))
    return np.asarray(factor / factor.diagonal(), np.float32)


def damped_moments(samples: Array, typical: Callable[[Array], Any] = np.mean) -> Array:
    count, inputs = samples.shape
    moments: Array = samples.T @ samples
    diagonal = np.einsum("ii->i", moments)
    # Few samples show correlations that are not there, so those are trusted less. The hundredth
    # is the damping of GPTQ's paper.
    diagonal += diagonal * min(0.3 * inputs / count, 1) + typical(diagonal) * 0.01 + _TINY
    return moments


def _levels(numbers: Array, scales: Array, grid: Grid) -> Array:
    levels: Array = numbers / scales
    np.rint(levels, out=levels)
    return np.asarray(np.minimum(np.maximum(levels, grid.low, out=levels), grid.high, out=levels))


def _limit_pair(levels: Array, partners: Array, grid: Grid) -> None:
    if grid.pair_limit:
        np.minimum(levels, grid.pair_limit - partners, out=levels)
        np.maximum(levels, -grid.pair_limit - partners, out=levels)


def _scales(blocks: Array, grid: Grid) -> Array:
    lowest, highest = blocks.min(1), blocks.max(1)
    largest = np.maximum(np.maximum(highest, -lowest), _TINY)
    if grid.low == -grid.high:
        full = largest / grid.high
        if grid.pair_limit:
            sums = np.abs(blocks[:, :-1:2] + blocks[:, 1::2]).max(1, initial=0)
            full = np.maximum(full, sums / grid.pair_limit)
    else:
        full = np.where(highest > -lowest, largest, -largest) / grid.low  # the longer side takes it
    return np.asarray(full, np.float32)
