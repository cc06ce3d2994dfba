"""For a result that takes raw data: tells whether the user's arrays are raw, or normalized."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from graphopt.data.raw_inputs import RawInput
from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.tensor import Array

_MOST_LOST = 0.1  # of an array's size, when it is rounded and clipped to the raw type
_MOST_DEVIATIONS = 4  # raw data stays about this near to its mean
_HUGE = 16  # a deviation that normalized data does not have


def are_raw(arrays: Iterable[Array], raw: RawInput) -> bool:
    """Of the floats that all sets hold for one input, since one set may be blank or odd."""
    seen = [_summary(each, raw) for each in arrays if each.dtype.kind == "f" and each.size]
    if not seen:
        return False
    fit_as_raw = all(each.fits_as_raw for each in seen)
    if fit_as_raw != all(each.fits_as_normalized for each in seen):
        return fit_as_raw
    lowest, highest = min(each.lowest for each in seen), max(each.highest for each in seen)
    mean, spread = min(raw.mean), _MOST_DEVIATIONS * max(map(abs, raw.std))
    # Once its mean is taken off, data lies around 0, and is below it somewhere.
    if lowest < 0 < mean and abs(fmean(each.mean for each in seen)) < mean / 2:
        return False
    if 0 <= lowest < mean < highest <= mean + spread:
        return True
    are_counts = all(each.is_whole for each in seen) and highest - lowest > _MOST_DEVIATIONS
    return are_counts or _HUGE < max(highest, -lowest) / _MOST_DEVIATIONS < abs(mean) + spread


class _Summary(NamedTuple):
    fits_as_raw: bool
    fits_as_normalized: bool
    is_whole: bool
    lowest: float
    highest: float
    mean: float


def _summary(array: Array, raw: RawInput) -> _Summary:
    array = np.nan_to_num(array.astype(float), posinf=0, neginf=0)
    return _Summary(
        _fits(raw.normalized(array, array.dtype), raw),
        _fits(array, raw),
        bool((array == np.rint(array)).all()),
        float(array.min()),
        float(array.max()),
        float(array.mean()),
    )


def as_normalized(
    name: str, array: Array, raw: RawInput, dtype: np.dtype[Any], floats_are_raw: bool
) -> Array:
    """What the original, whose input has this type, takes for the nearest raw data."""
    is_raw = floats_are_raw if array.dtype.kind == "f" else True
    normalized = raw.normalized(array, np.dtype(float)) if is_raw else array
    if not _fits(normalized, raw):
        span = f"{np.nanmin(array):g} to {np.nanmax(array):g}"
        advice = "" if raw.normalizes else "; --input-mean and --input-std say how to scale it"
        raise GraphoptError(
            f"{name!r} holds numbers from {span}, which raw {dtypes.name(raw.dtype)} data "
            f"can't stand for{advice}"
        )
    if array.dtype.kind in "iu":
        return raw.normalized(array, dtype)
    return raw.normalized(raw.raw(normalized.astype(dtype)), dtype)


def _fits(normalized: Array, raw: RawInput) -> bool:
    """Whether raw data of the result's type can come near these numbers."""
    if raw.dtype not in dtypes.INTEGERS:
        return True
    normalized = np.nan_to_num(normalized.astype(float))
    lost = raw.normalized(raw.raw(normalized), normalized.dtype) - normalized
    return bool(np.linalg.norm(lost) <= _MOST_LOST * np.linalg.norm(normalized))
