"""Brings an output into the form in which it is measured, without what carries no weight."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphopt.data.made_up.hints import hints_for
from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array
from graphopt.runtimes import Values

_MASKING = -5000  # exporters mask a score with -10000, or with less
_APART = 100  # times the size of the other numbers, for a low one to be a mask


def as_array(output: Any) -> Array:
    """A ZipMap's dictionaries become rows, and the tensors of a sequence one list of numbers."""
    if isinstance(output, dict):
        output = [output]
    if not isinstance(output, list):
        return np.zeros(0) if output is None else np.asarray(output)
    if output and isinstance(output[0], dict):
        return np.array([[row[key] for key in sorted(row)] for row in output])
    return np.concatenate([np.ravel(each) for each in output]) if output else np.zeros(0)


def masked(want: Array) -> Array | None:
    """The places that hold no real number, or a huge negative one among small ones."""
    if want.dtype.kind != "f" or not want.size or _MASKING < want.min() <= want.max() < np.inf:
        return None
    is_finite = np.isfinite(want)
    usual = np.abs(want[is_finite & (want > _MASKING)])
    limit = min(_MASKING, -_APART * float(np.median(usual))) if usual.size else -np.inf
    return np.asarray(~is_finite | (want <= limit))


class Padding:
    """Finds the input that tells real tokens from padding, if there is one."""

    def __init__(self, inputs: Sequence[Value], sets: Iterable[Values]) -> None:
        # Ids of two kinds, such as token types, index a table. A mask does not.
        names = [v.name for v in inputs if v.rank == 2 and hints_for(v).rows is None]
        whole_rows: dict[str, set[bool]] = {name: set() for name in names}
        for feeds in sets if names else ():
            for name in list(whole_rows):
                if not _may_be_mask(name, feeds):
                    del whole_rows[name]
                    continue
                mask = feeds[name]
                whole_rows[name] |= {real for real in (False, True) if (mask == real).all(1).any()}
                whole_rows[name] |= {True} if mask.dtype.kind != "b" else set()
        # The longest row is all real, which tells a mask of tokens from a mask of padding.
        self._masks = [(name, True in rows) for name, rows in whole_rows.items() if rows]

    @property
    def is_found(self) -> bool:
        return bool(self._masks)

    def pieces(self, feeds: Values, *outputs: Array) -> list[tuple[Array, ...]]:
        """The outputs whole, or for a padded batch each row's real tokens."""
        shape = outputs[0].shape
        lengths = {np.shape(feed)[:2] for feed in feeds.values()}
        if len(shape) < 3 or shape[:2] not in lengths or any(o.shape != shape for o in outputs):
            return [outputs]
        masks = [(feeds[name], real) for name, real in self._masks]
        fitting = [each for each in masks if each[0].shape == shape[:2]]
        if len(masks) == 1 and len(masks[0][0]) == shape[0] and masks[0][0].shape[1] > shape[1]:
            fitting = masks  # a decoder's mask covers its cache too
        if len(fitting) != 1:
            return [outputs]
        is_real = fitting[0][0][:, -shape[1] :] == fitting[0][1]
        if is_real.all():
            return [outputs]
        rows = (row for row in range(shape[0]) if is_real[row].any())
        return [tuple(each[row : row + 1, is_real[row]] for each in outputs) for row in rows]


def _may_be_mask(name: str, feeds: Values) -> bool:
    """It holds 0 and 1, for the rows of another input."""
    mask = feeds.get(name)
    if not isinstance(mask, np.ndarray) or mask.ndim != 2 or mask.dtype.kind not in "biuf":
        return False
    others = (np.shape(feed) for other, feed in feeds.items() if other != name)
    has_tokens = any(len(shape) > 1 and shape[0] == len(mask) for shape in others)
    return has_tokens and bool(((mask == 0) | (mask == 1)).all())
