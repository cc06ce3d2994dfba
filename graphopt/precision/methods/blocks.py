"""Rounds weights in blocks for MatMulNBits, with as little error as each stored byte can buy.

Each block gets the range that suits it best, and may have a zero point. Its scale is itself a byte,
times one float for each output, as in llama.cpp's K-quants. All that is settled first, so that GPTQ
can take the rows in any order: the most active go first, while many are left to make up for them.
"""

from typing import NamedTuple

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.precision.methods.rounding import damped_moments

_SHRINKS = (1, 0.94, 0.88, 0.82)  # of a block's extremes, to try as its range in four bits
_BATCH = 32  # rows that are compensated together, which changes only the time
_TINY = 1e-30


class Blocks(NamedTuple):
    size: int
    has_zeros: bool = False

    @property
    def label(self) -> str:
        return f", of {self.size}" + " with zero points" * self.has_zeros

    def bytes(self, inputs: int, bits: int) -> int:
        """For each output."""
        count = inputs // self.size
        return inputs * bits // 8 + count + 4 + (-(-count * bits // 8) if self.has_zeros else 0)


class Feedback(NamedTuple):
    order: Array  # of the rows, from the last to be rounded to the first
    shares: Array  # at [j, k] in that order, how much of row j's error row k takes on
    powers: Array  # for each row, how much of its squared error still reaches a result

    @staticmethod
    def of(samples: Array) -> "Feedback":
        # A few channels of a language model are so large that they would make up the mean.
        moments = damped_moments(samples, np.median)
        order = np.argsort(moments.diagonal(), kind="stable")
        factor = np.linalg.cholesky(moments[np.ix_(order, order)])
        powers = np.square(factor.diagonal())[np.argsort(order)] / len(samples)
        return Feedback(order, np.asarray(factor / factor.diagonal(), np.float32), powers)


class Ranges(NamedTuple):
    """A level stands for (level - zero) * multiple * unit."""

    zeros: Array  # [blocks, outputs]
    multiples: Array  # the same, in int8
    units: Array  # [outputs]

    def widened(self, levels: Array) -> Array:
        parted = levels.reshape(len(self.zeros), -1, levels.shape[1]).astype(np.float32)
        numbers = (parted - self.zeros[:, None]) * (self.multiples * self.units)[:, None]
        return np.asarray(numbers).reshape(levels.shape)


def best_ranges(weights: Array, bits: int, blocks: Blocks, powers: Array) -> tuple[Ranges, Array]:
    """Also gives each row's mean squared error, if each weight goes to its nearest level."""
    top, parted = 2**bits - 1, weights.reshape(-1, blocks.size, weights.shape[1])
    low, high = parted.min(1), parted.max(1)
    if blocks.has_zeros:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        full = (high - low) / top
    else:  # the longer side gets the one level more that lies below zero
        full = np.where(high > -low, high, low) / -(2 ** (bits - 1))
    units = np.maximum(np.abs(full).max(0) / 127, _TINY).astype(np.float32)
    counts = np.sqrt(powers).reshape(-1, 1, blocks.size).astype(np.float32)

    def tried(shrink: float) -> tuple[Array, Array, Array]:
        multiples = np.copysign(np.clip(np.ceil(np.abs(full) * shrink / units), 1, 127), full)
        scales, zeros = multiples * units, np.full_like(full, 2 ** (bits - 1))
        if blocks.has_zeros:
            zeros = np.clip(np.rint(top / 2 - (high + low) / 2 / scales), 0, top)
        errors = _squared_errors(parted, zeros, scales, top)
        return (counts @ errors)[:, 0], zeros, multiples

    errors, *found = map(np.array, zip(*map(tried, _SHRINKS if bits == 4 else (1,)), strict=True))
    zeros, multiples = (np.take_along_axis(each, errors.argmin(0)[None], 0)[0] for each in found)
    missed = _squared_errors(parted, zeros, multiples * units, top).mean(2).reshape(-1)
    return Ranges(zeros.astype(np.uint8), multiples.astype(np.int8), units), missed


def round_blocks(weights: Array, bits: int, ranges: Ranges, feedback: Feedback) -> Array:
    """The levels, in uint8."""
    (inputs, _), top, (order, shares, _) = weights.shape, 2**bits - 1, feedback
    scales, zeros = ranges.multiples * ranges.units, ranges.zeros.astype(np.float32)
    size = inputs // len(scales)
    levels, errors = np.empty(weights.shape, np.uint8), np.empty(weights.shape, np.float32)
    for start in reversed(range(0, inputs, _BATCH)):
        end = start + _BATCH
        wanted = weights[order[start:end]] + shares[end:, start:end].T @ errors[end:]
        for step in reversed(range(start, min(end, inputs))):
            row = order[step]
            scale, zero = scales[row // size], zeros[row // size]
            owed = shares[step + 1 : end, step] @ errors[step + 1 : end]
            level = np.rint((wanted[step - start] + owed) / scale) + zero
            levels[row] = level = np.minimum(np.maximum(level, 0), top)
            errors[step] = weights[row] - (level - zero) * scale
    return levels


def _squared_errors(parted: Array, zeros: Array, scales: Array, top: int) -> Array:
    zeros, scales = zeros[:, None], scales[:, None]
    errors: Array = np.rint(parted / scales)
    np.minimum(np.maximum(errors, -zeros, out=errors), top - zeros, out=errors)
    errors *= scales
    errors -= parted
    return np.asarray(np.square(errors, out=errors))
