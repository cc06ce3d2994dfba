"""The measures that weigh an error against how much each column of an output varies."""

from collections.abc import Iterable

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.measure.quality.arrays import masked

_FEWEST_ROWS = 8  # from fewer, a column's variance can't be told
_MOST_COLUMNS = 2048  # a longer last axis beside a shorter one is time, or anchors
_WIDE = 64  # among more columns than this, one that is nearly dead doesn't matter
_WORST_COLUMN = 9  # times the squared error that the mean of the columns may have
_LEAST_VARIANCE_OF_CHANCES = 0.05**2
_NEAR = 0.1  # of the spread, for two rows to count as the same


class Columns:
    """An output's variance over all sets, along each axis that may hold its columns."""

    def __init__(self, answers: Iterable[Array], only_last: bool = False) -> None:
        moments: dict[tuple[int, int], list[Array]] = {}
        for want in (each for each in answers if each.size):
            for axis in [want.ndim - 1] if only_last else _column_axes(want.shape):
                moments.setdefault((want.ndim, axis), []).append(_moments(want, axis))
            moments.setdefault((want.ndim, -1), []).append(_moments(want, -1))
        self._variances = {
            key: _variances(np.array(each))
            for key, each in moments.items()
            if len({np.shape(one) for one in each}) == 1
        }

    def unexplained(self, want: Array, got: Array) -> float:
        """The squared error over the variance. No column may be far worse than their mean."""
        errors = np.square(got.astype(np.float32) - want.astype(np.float32))
        if (hidden := masked(want)) is not None:
            errors[hidden] = 0
        axes = [axis for rank, axis in self._variances if rank == want.ndim and axis >= 0]
        found = [0.0]
        for axis in axes or [-1]:
            variances, columns = self._variances.get((want.ndim, axis)), _by_column(errors, axis)
            if variances is None or len(variances) != columns.shape[1]:
                return float(errors.any())
            ratios = (columns.mean(0, dtype=float) / variances)[np.isfinite(variances)]
            if ratios.size:
                worst = ratios.max() / _WORST_COLUMN if ratios.size <= _MOST_COLUMNS / 8 else 0
                found.append(float(max(ratios.mean(), worst)))
        return max(found)

    def r2(self, want: Array, got: Array) -> float:
        return 1 - self.unexplained(want, got)

    def same_rows(self, want: Array, got: Array) -> float:
        """The share of the rows that have a counterpart, wherever it stands."""
        if want.ndim != got.ndim or want.shape[-1:] != got.shape[-1:]:
            return 0.0
        if want.ndim > 2:
            pairs = list(zip(want, got, strict=False))
            return float(np.mean([self._matched(a, b, want.ndim) for a, b in pairs] or [1]))
        return self._matched(want, got, want.ndim)

    def _matched(self, want: Array, got: Array, rank: int) -> float:
        a, b = (each.reshape(-1, each.shape[-1]).astype(float) for each in (want, got))
        if not len(a) or not len(b):
            return float(len(a) == len(b))
        variances = self._variances.get((rank, rank - 1), np.ones(a.shape[1]))
        weights = np.where(np.isfinite(variances), 1 / variances, 0) / a.shape[1]
        if want.dtype.kind != "f":
            weights = np.full(a.shape[1], 1.0)  # ids and labels must be equal
        free, matched = np.ones(len(b), bool), 0
        for row in np.nan_to_num(a, posinf=0, neginf=0):
            distances = np.where(free, np.square(b - row) @ weights, np.inf)
            if distances.min() <= _NEAR**2:
                free[distances.argmin()], matched = False, matched + 1
        return matched / max(len(a), len(b))


def _column_axes(shape: tuple[int, ...]) -> list[int]:
    """Channels come first or last. An axis of one size in all sets counts; see `Columns`."""
    last = len(shape) - 1
    if last < 2:
        return [last] if last == 1 else []
    is_space = shape[last] > _MOST_COLUMNS or (last > 2 and shape[1] < shape[last])
    return [1] if is_space and shape[1] <= _MOST_COLUMNS else [1, last]


def _by_column(array: Array, axis: int) -> Array:
    """With an axis of -1, all numbers are one column."""
    if axis < 0:
        return array.reshape(-1, 1)
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def _moments(want: Array, axis: int) -> Array:
    """The count, mean, variance, least and greatest of each column."""
    numbers = _by_column(want, axis).astype(float)
    hidden = masked(want)
    counts = np.ones(numbers.shape, bool) if hidden is None else ~_by_column(hidden, axis)
    numbers, count = np.where(counts, numbers, 0), counts.sum(0)
    mean = numbers.sum(0) / np.maximum(count, 1)
    variance = np.square(numbers - mean, where=counts, out=np.zeros_like(numbers)).sum(0)
    return np.array([count, mean, variance / np.maximum(count, 1), numbers.min(0), numbers.max(0)])


def _variances(moments: Array) -> Array:
    """Infinite for a column that carries no weight."""
    counts, means, variances, lowest, highest = np.moveaxis(moments, 1, 0)
    total = counts.sum(0)
    shares = counts / np.maximum(total, 1)
    mean = (shares * means).sum(0)
    variance = (shares * (variances + np.square(means - mean))).sum(0)
    if total.max() < _FEWEST_ROWS:
        variance = variance + np.square(mean) / 4
    is_constant = variance <= np.square(mean * 1e-6)
    are_chances = (lowest.min(0) >= 0) & (highest.max(0) <= 1) & (highest.max() > 0.3)
    least = np.median(variance) / 100 if len(variance) > _WIDE else 0
    variance = np.maximum(variance, np.where(are_chances, _LEAST_VARIANCE_OF_CHANCES, least))
    return np.where(is_constant, np.inf, variance)
