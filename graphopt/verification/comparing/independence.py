"""Checks that quantization has tied no row to its batch, and no token to later ones.

Part of an input is changed. Where that leaves the float result's answers for the rest exactly as
they were, the quantized file's must stay too. Both runs have the same sizes, so they round alike.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from graphopt.ir.proto import GraphProto
from graphopt.ir.tensor import Array
from graphopt.runtimes import Refused, Session, Values
from graphopt.verification.task import Mismatch

_MOST_AXES = 3  # that are tried for each input set
_LOUDER = 4  # times, so that the changed part sets any range that it shares
_MOST_DRIFT = 1e-5  # of the answer's size

_Axes = dict[str, int]  # of the inputs that share a size


class _Change(NamedTuple):
    before: Values
    after: Values  # with the second half changed, along one axis
    size: int
    label: str


def require_independence(
    open_float: Callable[[], Session],
    quantized: Session,
    graph: GraphProto,
    sets: Sequence[Values],
    seconds: float,
) -> bool:
    """Raises Mismatch. Returns whether the float result had anything independent to compare."""
    changes = (each for feeds in sets for each in islice(_changes(graph, feeds), _MOST_AXES))
    deadline, has_compared = time.process_time() + seconds, False
    with suppress(Refused):
        in_float = open_float()
        for change in changes:
            if time.process_time() > deadline:
                break
            with suppress(Refused):  # a made-up change need not suit the model
                has_compared |= _compare(in_float, quantized, change, seconds)
    return has_compared


def _compare(in_float: Session, quantized: Session, change: _Change, seconds: float) -> bool:
    before, after = (in_float.run(feeds, seconds) for feeds in change[:2])
    parts = [(n, part) for n in before for part in _unmoved(before[n], after[n], change.size)]
    if not parts:
        return False
    before, after = (quantized.run(feeds, seconds) for feeds in change[:2])
    for name, part in parts:
        if _are_alike(before[name], after[name]):
            was, now = before[name][part], after[name][part]
            moved, size = (np.abs(each).max(initial=0) for each in (now - was, was))
            if moved > _MOST_DRIFT * size:
                raise Mismatch(
                    f"quantization ties rows or tokens together: a change to {change.label} moves "
                    f"the rest of the output {name!r} by {moved:.2g}, but not in float"
                )
    return True


def _unmoved(before: object, after: object, size: int) -> Iterator[tuple[slice, ...]]:
    """The first half along each axis of this size, if only the second has changed."""
    if not (isinstance(before, np.ndarray) and isinstance(after, np.ndarray)):
        return
    if _are_alike(before, after) and not np.array_equal(before, after):
        for axis in (axis for axis, each in enumerate(before.shape) if each == size):
            part = _along(axis, slice(size // 2))
            # An answer that is saturated or masked stays whatever it depends on.
            if np.array_equal(before[part], after[part]) and (before[part] % 1).any():
                yield part


def _are_alike(before: Array, after: Array) -> bool:
    if before.shape != after.shape or before.dtype.kind != "f":
        return False
    return bool(np.isfinite(before).all() and np.isfinite(after).all())


def _changes(graph: GraphProto, feeds: Values) -> Iterator[_Change]:
    rng = np.random.default_rng(0)
    for axes, is_open in _axes_of_rows(graph, feeds):
        size, before = feeds[next(iter(axes))].shape[next(iter(axes.values()))], dict(feeds)
        if size == 1 and is_open:
            size, before = 2, before | {n: feeds[n].repeat(2, axis) for n, axis in axes.items()}
        after = dict(before)
        changed = [name for name in axes if _holds_data(feeds[name])] if size > 1 else []
        for name in changed:
            array, part = before[name].copy(), _along(axes[name], slice(size // 2, None))
            drawn = rng.choice(array.ravel(), array[part].shape)  # so that ids stay valid
            array[part] = drawn * _LOUDER if array.dtype.kind == "f" else drawn
            after[name] = array
        if changed:
            label = f"the second half of {changed[0]!r} along axis {axes[changed[0]]}"
            yield _Change(before, after, size, label)


def _axes_of_rows(graph: GraphProto, feeds: Values) -> list[tuple[_Axes, bool]]:
    """With whether their size is open. The features of one row may well share a range."""
    found: dict[tuple[object, int, bool], _Axes] = {}
    for value in graph.input:
        feed, declared = feeds.get(value.name), value.type.tensor_type.shape.dim
        if not isinstance(feed, np.ndarray) or not feed.size:
            continue
        for axis, (dim, size) in enumerate(zip(declared, feed.shape, strict=False)):
            is_open = dim.dim_value <= 0
            if (is_open and axis) or feed.dtype.kind == "i" or (not axis and feed.ndim > 1):
                key = dim.dim_param or axis, size, is_open
                found.setdefault(key, {}).setdefault(value.name, axis)
    return [(axes, is_open) for (_, _, is_open), axes in found.items()]


def _holds_data(feed: Array) -> bool:
    """A mask must stay, since it may decide the sizes inside."""
    return feed.dtype.kind in "fiu" and not np.isin(feed, (0, 1)).all()


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)
