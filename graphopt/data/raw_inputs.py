"""Inputs that take raw data, of which the model itself computes `(x - mean) / std`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir import dtypes
from graphopt.ir.tensor import Array
from graphopt.options import Options

_TYPES = {
    **{native.name: code for code, native in dtypes.NATIVE.items() if code != dtypes.BOOL},
    **dict.fromkeys(("float", "fp32"), dtypes.FLOAT),
    "fp16": dtypes.FLOAT16,
    "double": dtypes.DOUBLE,
}


@dataclass(frozen=True)
class RawInput:
    dtype: int  # UNKNOWN leaves the type as it is
    mean: tuple[float, ...]  # one number, or one for each channel
    std: tuple[float, ...]
    axis: int  # of the channels, in the original's layout

    @property
    def normalizes(self) -> bool:
        return any(self.mean) or any(number != 1 for number in self.std)

    def by_channel(self, numbers: Sequence[float], rank: int) -> Array:
        shape = (-1, *[1] * (rank - self.axis - 1)) if len(numbers) > 1 else ()
        return np.reshape(numbers, shape)

    def normalized(self, raw: Array, dtype: np.dtype[Any]) -> Array:
        """What the original, whose input has this type, takes for raw data."""
        if not self.normalizes:
            return raw.astype(dtype)
        work = np.promote_types(dtype, np.float32)
        mean, std = (self.by_channel(each, raw.ndim).astype(work) for each in (self.mean, self.std))
        return np.asarray((raw - mean) / std, dtype)

    def raw(self, normalized: Array) -> Array:
        """The raw data that comes nearest."""
        mean, std = (self.by_channel(numbers, normalized.ndim) for numbers in (self.mean, self.std))
        numbers = normalized * std + mean if self.normalizes else normalized
        dtype = dtypes.NATIVE[self.dtype] if self.dtype else normalized.dtype
        if dtype.kind in "iu":
            whole = np.rint(np.nan_to_num(numbers)) if numbers.dtype.kind == "f" else numbers
            numbers = np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array(numbers, dtype)


def raw_inputs(options: Options) -> dict[str, RawInput]:
    """Raises GraphoptError on what is wrong whatever the model."""
    found = {}
    for name in {**options.input_types, **options.input_means, **options.input_stds}:
        mean = _numbers(options.input_means.get(name, 0), f"the mean of {name!r}")
        std = _numbers(options.input_stds.get(name, 1), f"the deviation of {name!r}")
        if not all(std):
            raise GraphoptError(f"the deviation of {name!r} holds a 0, which can't be divided by")
        layout = options.input_layouts.get(name, ("NC",))[0].upper()
        if "C" not in layout and max(len(mean), len(std)) > 1:
            raise GraphoptError(f"the layout {layout} of {name!r} has no C to mark its channels")
        found[name] = RawInput(_type(options.input_types.get(name)), mean, std, layout.find("C"))
    return found


def _type(given: Any) -> int:
    if given is None:
        return dtypes.UNKNOWN
    name = str(getattr(given, "__name__", given))  # numpy's own names do too
    if name.lower() not in _TYPES:
        raise unknown_name("type", name, _TYPES)
    return _TYPES[name.lower()]


def _numbers(given: Any, subject: str) -> tuple[float, ...]:
    try:
        numbers = np.ravel(np.asarray(given, float))
    except (TypeError, ValueError) as error:
        raise GraphoptError(f"{subject} must be numbers, not {given!r}") from error
    if not numbers.size or not np.isfinite(numbers).all():
        raise GraphoptError(f"{subject} must be finite numbers, not {given!r}")
    return tuple(numbers.tolist())
