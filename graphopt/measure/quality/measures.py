"""The measures of quality. Each compares two outputs for one input set, and is 1 at best."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from graphopt.ir.tensor import Array

_THRESHOLD = 0.3
_RIVALS = 4  # the highest scores, among which a choice may change


def cosine(want: Array, got: Array) -> float:
    dots, a, b = (
        np.einsum("...i,...i", *pair, dtype=float)
        for pair in ((want, got), (want, want), (got, got))
    )
    norms = np.sqrt(a * b)
    return float(np.mean(np.where(norms > 0, dots / np.where(norms > 0, norms, 1), a == b)))


def correlation(want: Array, got: Array) -> float:
    if want.min() == want.max():
        return float(np.array_equal(want, got))
    return cosine(*(each.ravel() - each.mean(dtype=float) for each in (want, got)))


def top1(want: Array, got: Array) -> float:
    return float(np.mean(want.argmax(-1) == got.argmax(-1)))


def ctc(want: Array, got: Array) -> float:
    lines = (
        [[k for k, _ in groupby(line) if k] for line in each.argmax(-1).tolist()]
        for each in (want, got)
    )
    return float(np.mean([a == b for a, b in zip(*lines, strict=True)]))


def overlap(want: Array, got: Array) -> float:
    a, b = want > _THRESHOLD, got > _THRESHOLD
    either = np.count_nonzero(a | b)
    return float(np.count_nonzero(a & b) / either) if either else 1.0


def as_scores(want: Array, got: Array) -> tuple[Array, Array]:
    """Probabilities as their logarithms, to which an error adds as it does to other scores."""
    if want.min() < 0 or want.max() > 1:
        return want, got
    tiny = np.finfo(want.dtype).tiny
    return np.log(np.maximum(want, tiny)), np.log(np.maximum(got, tiny))


def _squared_error(want: Array, got: Array) -> float:
    return float(np.mean(np.square(got - want), dtype=float))


def _error_among_rivals(want: Array, got: Array) -> float:
    rivals = np.argpartition(want, -min(_RIVALS, want.shape[-1]), -1)[..., -_RIVALS:]
    a, b = as_scores(*(np.take_along_axis(each, rivals, -1) for each in (want, got)))
    return float(np.var(b - a, -1).mean(dtype=float))


@dataclass(frozen=True)
class Measure:
    name: str
    score: Callable[[Array, Array], float]
    # Grows smoothly with the square of a small error, and so ranks layers where `score` can't.
    harm: Callable[[Array, Array], float] = _squared_error
    # For a measure that counts choices: how many an output of this shape holds.
    choices: Callable[[tuple[int, ...]], int] | None = None
    needs: str = ""  # of the output, in words
    fits: Callable[[tuple[int, ...]], bool] = lambda _shape: True


def _has_vectors(shape: tuple[int, ...]) -> bool:
    return bool(shape) and shape[-1] > 1


_VECTORS = "more than one number along its last axis"
_ALL = (
    Measure("cosine", cosine, lambda a, b: 1 - cosine(a, b), needs=_VECTORS, fits=_has_vectors),
    Measure("correlation", correlation),
    Measure(
        "top1",
        top1,
        _error_among_rivals,
        lambda shape: int(np.prod(shape[:-1])),
        _VECTORS,
        _has_vectors,
    ),
    Measure(
        "ctc",
        ctc,
        _error_among_rivals,
        lambda shape: shape[0],
        "the axes batch, time and characters",
        lambda shape: len(shape) == 3 and _has_vectors(shape),
    ),
    Measure("overlap", overlap),
)
MEASURES = {measure.name: measure for measure in _ALL}
