"""What calibration saw of an image, [N, C, ...], channel by channel."""

import math
from typing import NamedTuple

import numpy as np

from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.precision.layer import Calibration

_MOST_ELEMENTS = (
    1 << 17
)  # of the pixels that are kept of all input sets together, to bound the disk


class Seen(NamedTuple):
    pixels: Array  # some of them, [pixels, C]
    lows: Array  # [sets, C]
    highs: Array
    mean: Array  # [C]
    square: Array  # the mean square
    total: int  # of all pixels

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.square - np.square(self.mean), 0))

    @property
    def peaks(self) -> Array:
        return np.asarray(np.maximum(self.highs.max(0), -self.lows.min(0)))

    def clipped(self, low: float, high: float) -> "Seen":
        """The moments stay as they were."""
        pixels, lows, highs = (np.clip(each, low, high) for each in self[:3])
        return self._replace(pixels=pixels, lows=lows, highs=highs)


def by_channel(numbers: Array, image: Value, dtype: type = np.float32) -> Array:
    shape = (1, -1, *[1] * ((image.rank or 0) - 2))
    return np.asarray(numbers.reshape(shape) if np.ptp(numbers) else numbers[0], dtype)


def probe_of(image: Value) -> Probe:
    return Probe(Place.of(image), digest=_digest)


def seen_of(image: Value, calibration: Calibration) -> Seen | None:
    """None if it was not watched, was always empty, or held a number that is not finite."""
    probe = probe_of(image)
    return calibration.store.once(probe, lambda: _merged(calibration.seen(probe)))


def _digest(image: Array, share: float, rng: np.random.Generator) -> Seen | None:
    if not image.size:
        return None
    channels = image.shape[1]
    rows = np.moveaxis(image, 1, 0).reshape(channels, -1)
    count, quota = rows.shape[1], math.ceil(_MOST_ELEMENTS * share / channels)
    pixels = rows[:, rng.choice(count, min(quota, count), replace=False)].T
    with np.errstate(all="ignore"):
        moments = rows.mean(1), np.einsum("cp,cp->c", rows, rows) / count
    return Seen(pixels, rows.min(1)[None], rows.max(1)[None], *moments, count)


def _merged(digests: list[Seen | None]) -> Seen | None:
    sets = [each for each in digests if each is not None]
    if not sets or not all(np.isfinite(each.square).all() for each in sets):
        return None
    pixels, lows, highs, means, squares, counts = zip(*sets, strict=True)
    mean, square = (np.average(each, 0, counts) for each in (means, squares))
    return Seen(np.vstack(pixels), np.vstack(lows), np.vstack(highs), mean, square, sum(counts))
