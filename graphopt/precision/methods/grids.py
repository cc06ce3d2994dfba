"""The 256 levels that an image is rounded to, and how to choose them."""

import math
from typing import NamedTuple

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.precision.methods.images import Seen

TOP = 255

_SHARES = 0.93 ** np.arange(24)  # of the extremes, to try as the range; finer steps gain nothing
# The sample may miss a small, bright object in a large image. Its size is a guess.
_PIXELS_AT_A_PEAK = 8


class Grid(NamedTuple):
    """A level stands for (level - zero) * step * spread[channel] + offset[channel].

    Kernels know one step for a whole image. The spread is in the weights of the layers around it.
    """

    step: float
    zero: float  # a shift can move it between levels, or past them
    spread: Array
    offset: Array | float = 0  # what a shift by whole levels has left over

    @property
    def scales(self) -> Array:
        return self.step * self.spread

    @property
    def is_even(self) -> bool:
        return bool((self.spread == 1).all())

    @property
    def has_zero(self) -> bool:
        return -0.5 <= self.zero <= TOP + 0.5

    @property
    def parameters(self) -> tuple[np.float32, np.uint8]:
        """The scale and the zero point of an operator."""
        return np.float32(self.step), np.uint8(min(max(round(self.zero), 0), TOP))

    @property
    def bias(self) -> Array:
        """What an operator misses that knows only the parameters and the spread."""
        return np.asarray((int(self.parameters[1]) - self.zero) * self.scales + self.offset)

    def noise(self, pixels: Array) -> Array:
        """The mean squared error of each channel."""
        levels = np.clip(np.rint(pixels / self.scales + self.zero), 0, TOP)
        return np.asarray(np.square((levels - self.zero) * self.scales - pixels).mean(0))


class Constraints(NamedTuple):
    """What the operators that read an image ask of its grid."""

    low: float = -math.inf  # they treat all beyond these alike
    high: float = math.inf
    anchor: float = 0  # a number that should be a level, as 0 is
    zero: int | None = None
    least_step: float = 1e-12


def best_grid(seen: Seen, spread: Array, constraints: Constraints) -> Grid:
    low, high = _best_range(seen.clipped(constraints.low, constraints.high), spread)
    low = min(max(low, constraints.low / spread.min()), constraints.anchor, 0)
    high = max(min(high, constraints.high / spread.max()), constraints.anchor, 0)
    if constraints.zero is not None:
        zero = constraints.zero
        step = max(-low / zero if zero else 0, high / (TOP - zero) if zero < TOP else 0)
        return Grid(max(step, constraints.least_step), zero, spread)
    step = max((high - low) / TOP, constraints.least_step)
    # To reach an anchor of very few steps, the step would have to grow too much.
    if (steps := math.floor(abs(constraints.anchor) / step + 1e-6)) >= 2:
        step = abs(constraints.anchor) / steps
    return Grid(step, min(math.ceil(-low / step - 0.25), TOP), spread)


def _best_range(seen: Seen, spread: Array) -> tuple[float, float]:
    """With the least squared error, of rounding and of clipping together."""
    weights = np.square(spread)
    lows, below = _clipping(-seen.pixels / spread, -seen.lows / spread, seen.total, weights)
    highs, above = _clipping(seen.pixels / spread, seen.highs / spread, seen.total, weights)
    rounded = (seen.pixels != 0).mean(0) @ weights
    rounding = np.square((lows[:, None] + highs) / TOP) / 12 * rounded
    errors = rounding + below[:, None] + above
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return -float(lows[row]), float(highs[column])


def _clipping(pixels: Array, peaks: Array, count: int, weights: Array) -> tuple[Array, Array]:
    """Upper ends to try, and the error of each. The peaks show what the few pixels may miss."""
    ends = max(peaks.max(), 0) * _SHARES

    def beyond(numbers: Array) -> Array:
        rows, channels = np.nonzero(numbers > ends[-1])
        excess = np.maximum(numbers[rows, channels] - ends[:, None], 0)
        return np.asarray(np.square(excess) @ weights[channels])

    return ends, np.maximum(beyond(pixels) / len(pixels), beyond(peaks) * _PIXELS_AT_A_PEAK / count)
