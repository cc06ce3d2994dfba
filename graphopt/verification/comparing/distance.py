"""How far two results are apart."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir.tensor import Array

TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-6}  # by the bytes of a float
_SAMPLE = 2048
_SPREAD = 100  # how far above a tensor's small numbers its scale may lie
_ORDINARY = 10  # a number up to this size is no mask, so it always counts for the scale
_CHUNK = 1 << 16


class Distance(NamedTuple):
    error: float = 0.0  # the largest, relative to an element's size plus the tensor's scale
    wrong: int = 0  # elements beyond the tolerance
    size: int = 0
    example: str = ""
    comparable: bool = True  # the types and shapes agree


def distance(want: Any, got: Any, tolerance: float | None = None) -> Distance:
    """A `tolerance` stands in for that of the type, and is relative to the largest element."""
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray):
        return _of_arrays(want, got, tolerance)
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        a, b = (np.array([each[key] for key in want]) for each in (want, got))
        dtype = np.float32 if a.dtype.kind == "f" else a.dtype  # a map's floats come widened
        return _of_arrays(a.astype(dtype), b.astype(dtype), tolerance)
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        parts = [distance(a, b, tolerance) for a, b in zip(want, got, strict=True)]
        return max(parts, key=lambda part: (part.wrong > 0, part.error), default=Distance())
    return Distance() if want is None and got is None else _unlike(_kind(want), _kind(got))


def largest_difference(want: Any, got: Any) -> float:
    """Absolute, among the finite elements of two float tensors."""
    if not isinstance(want, np.ndarray) or want.dtype.kind != "f" or want.shape != np.shape(got):
        return 0.0
    with np.errstate(all="ignore"):
        differences = np.abs(want - got)
    return float(np.max(differences, initial=0, where=np.isfinite(differences)))


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "empty" if value is None else f"a {type(value).__name__} of {len(value)}"


def _unlike(want: str, got: str) -> Distance:
    return Distance(math.inf, 1, 1, f"is {got}, not {want}", comparable=False)


def _of_arrays(want: Array, got: Array, tolerance: float | None) -> Distance:
    if want.shape != got.shape or want.dtype != got.dtype:
        return _unlike(_kind(want), _kind(got))
    a, b = want.reshape(-1), got.reshape(-1)
    differing = a != b
    if not differing.any():
        return Distance(size=a.size)
    if a.dtype.kind in "fc":
        limit = tolerance or TOLERANCES[np.finfo(a.dtype).bits // 8]
        error, wrong, place = _of_floats(a, b, _scale(a, limit, tolerance is None), limit)
    else:
        error, wrong, place = 1.0, int(np.count_nonzero(differing)), int(differing.argmax())
    if not wrong:
        return Distance(error, 0, a.size)
    where = [int(index) for index in np.unravel_index(place, want.shape)]
    example = f"is {b[place]!s}, not {a[place]!s}"
    if a.size > 1:
        example = f"differs in {wrong} of {a.size} elements: at {where} it {example}"
    return Distance(error, wrong, a.size, example)


def _of_floats(a: Array, b: Array, scale: float, limit: float) -> tuple[float, int, int]:
    largest, wrong, place = 0.0, 0, 0
    wide = np.promote_types(a.dtype, np.float32)
    for start in range(0, a.size, _CHUNK):
        x, y = (each[start : start + _CHUNK].astype(wide, copy=False) for each in (a, b))
        with np.errstate(all="ignore"):
            errors = np.abs(x - y) / np.maximum(np.abs(x), scale)
        if np.isnan(errors.max()):
            errors[np.isnan(errors)] = math.inf
            errors[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
        worst = float(errors.max())
        if worst > limit:
            wrong += int(np.count_nonzero(errors > limit))
        if worst > largest:
            largest, place = worst, start + int(errors.argmax())
    return largest, wrong, place


def _scale(numbers: Array, limit: float, robust: bool) -> float:
    """The size that an element near zero is measured by: a sum is as exact as its terms are."""
    sizes = np.abs(numbers)
    largest = float(sizes.max())
    if not math.isfinite(largest):
        largest = float(sizes[np.isfinite(sizes)].max(initial=0))
    if robust:
        # The huge numbers of an attention mask must not hide the scores among them.
        sample = sizes[:: sizes.size // _SAMPLE | 1]
        sample = sample[sample > 0]
        if sample.size:
            quartile = np.partition(sample, sample.size // 4)[sample.size // 4]
            largest = min(largest, max(_SPREAD * float(quartile), _ORDINARY))
    info = np.finfo(numbers.dtype)
    return max(largest, float(info.smallest_subnormal if info.bits == 16 else info.tiny) / limit)
