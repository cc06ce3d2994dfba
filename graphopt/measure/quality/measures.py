"""The measures of quality. Each compares two outputs for one input set, and is 1 at best."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.measure.quality.arrays import masked
from graphopt.measure.quality.columns import Columns

Score = Callable[[Array, Array], float]

THRESHOLD = 0.3  # above which `overlap` takes a place for marked
_RIVALS = 4  # the highest scores, among which a choice may change


def cosine(want: Array, got: Array) -> float:
    if (hidden := masked(want)) is not None:
        want, got = np.where(hidden, 0, want), np.where(hidden, 0, got)
    dots, a, b = (
        np.einsum("...i,...i", *pair, dtype=float)
        for pair in ((want, got), (want, want), (got, got))
    )
    norms = np.sqrt(a * b)
    return float(np.mean(np.where(norms > 0, dots / np.where(norms > 0, norms, 1), a == b)))


def correlation(want: Array, got: Array) -> float:
    if (hidden := masked(want)) is not None:
        want, got = want[~hidden], got[~hidden]
    if not want.size or want.min() == want.max():
        return float(np.array_equal(want, got))
    return cosine(*(each.ravel() - each.mean(dtype=float) for each in (want, got)))


def top1(want: Array, got: Array) -> float:
    return float(np.mean(want.argmax(-1) == got.argmax(-1)))


def _lines(scores: Array, blank: int) -> list[list[int]]:
    return [[k for k, _ in groupby(line) if k != blank] for line in scores.argmax(-1).tolist()]


def ctc(want: Array, got: Array) -> float:
    return float(np.mean([a == b for a, b in zip(_lines(want, 0), _lines(got, 0), strict=True)]))


def kept_in_order(want: Sequence[object], got: Sequence[object]) -> int:
    """How many items of the one are in the other too, in the same order."""
    if want == got:
        return len(want)
    blocks = SequenceMatcher(None, want, got, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks)


def characters(want: Array, got: Array, blank: int = 0) -> float:
    pairs = list(zip(_lines(want, blank), _lines(got, blank), strict=True))
    longer = sum(max(len(a), len(b)) for a, b in pairs)
    return sum(kept_in_order(a, b) for a, b in pairs) / longer if longer else 1.0


def labels(want: Array, got: Array) -> float:
    """Generated tokens may come in another number."""
    if want.shape == got.shape:
        return float(np.mean(want == got))
    return kept_in_order(want.ravel().tolist(), got.ravel().tolist()) / max(want.size, got.size)


def overlap(want: Array, got: Array) -> float:
    a, b = want > THRESHOLD, got > THRESHOLD
    either = np.count_nonzero(a | b)
    return float(np.count_nonzero(a & b) / either) if either else 1.0


def as_scores(want: Array, got: Array) -> tuple[Array, Array]:
    """Probabilities as their logarithms, to which an error adds as it does to other scores."""
    if (hidden := masked(want)) is not None:
        lowest = want.min(where=~hidden, initial=0) - 100
        return np.where(hidden, lowest, want), np.where(hidden, lowest, got)
    if want.min() < 0 or want.max() > 1:
        return want, got
    tiny = np.finfo(want.dtype).tiny
    return np.log(np.maximum(want, tiny)), np.log(np.maximum(got, tiny))


def log_softmax(scores: Array) -> Array:
    shifted = np.asarray(scores, np.float32) - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def divergence(want: Array, got: Array) -> float:
    """The mean Kullback-Leibler divergence along the last axis, in nats."""
    p, q = map(log_softmax, as_scores(want, got))
    return max(float(np.einsum("...i,...i", np.exp(p), p - q).mean(dtype=float)), 0)


def _squared_error(want: Array, got: Array) -> float:
    errors, hidden = np.square(got - want), masked(want)
    return float(np.mean(errors if hidden is None else np.where(hidden, 0, errors), dtype=float))


def _error_among_rivals(want: Array, got: Array) -> float:
    rivals = np.argpartition(want, -min(_RIVALS, want.shape[-1]), -1)[..., -_RIVALS:]
    a, b = (np.take_along_axis(each, rivals, -1) for each in (want, got))
    a, b = as_scores(a, b) if want.min() >= 0 else (a, b)
    return float(np.var(b - a, -1).mean(dtype=float))


def _has_vectors(shape: tuple[int, ...]) -> bool:
    return bool(shape) and shape[-1] > 1


@dataclass(frozen=True)
class Measure:
    name: str
    score: Score
    # Grows smoothly with the square of a small error, and so ranks layers. None if the loss does.
    harm: Score | None = None
    # For a measure that counts: how many things this answer holds that may change.
    count: Callable[[Array], int] | None = None
    counts_choices: bool = False  # which are made by the largest score along the last axis
    ruin: float = 1  # a row that loses more is ruined, unless the floor itself is that low
    needs: str = ""  # of the output, in words
    fits: Callable[[tuple[int, ...]], bool] = lambda _shape: True
    takes_any_type: bool = False
    takes_any_size: bool = False
    is_ceiling: bool = False  # it is told as its loss, which must stay low
    # For one that learns from the original's answers: gives the measure that has done so.
    fit: Callable[["Measure", Callable[[], Iterable[Array]]], "Measure"] | None = None
    is_own: bool = False  # the user's function, which gets the outputs as they are

    def harm_of(self, want: Array, got: Array) -> float:
        return 1 - self.score(want, got) if self.harm is None else self.harm(want, got)

    @property
    def power(self) -> float:
        """Its loss goes with the harm to this power: a count goes with the root of it."""
        return 0.5 if self.count or self.is_own else 1


def _unfitted(_want: Array, _got: Array) -> float:
    raise AssertionError("the measure has not seen the original's answers")


def _fit_r2(measure: Measure, answers: Callable[[], Iterable[Array]]) -> Measure:
    return replace(measure, score=Columns(answers()).r2)


def _fit_rows(measure: Measure, answers: Callable[[], Iterable[Array]]) -> Measure:
    """One list for each sample of a batch, as a TopK gives it, has rows of one number."""
    shapes = {want.shape for want in answers()}
    is_listed = all(len(shape) == 2 and shape[1] == min(shapes)[1] for shape in shapes)
    is_flat = len(min(shapes)) < 2 or (is_listed and len(shapes) == 1 and min(shapes)[0] == 1)

    def as_rows(output: Array) -> Array:
        return np.atleast_1d(output)[..., None] if is_flat else output

    columns = Columns(map(as_rows, answers()), only_last=True)
    return replace(
        measure,
        score=lambda want, got: columns.same_rows(as_rows(want), as_rows(got)),
        count=lambda want: as_rows(want).size // max(as_rows(want).shape[-1], 1),
    )


def blank_of(answers: Iterable[Array]) -> tuple[int, float]:
    """The first class or the last, whichever wins more frames, and its share of them."""
    winners = [(each.argmax(-1).ravel(), each.shape[-1] - 1) for each in answers if each.size]
    first, last = (np.mean([np.mean(k == at * end) for k, end in winners] or [0]) for at in (0, 1))
    return (0, float(first)) if first >= last else (winners[0][1], float(last))


def _fit_characters(measure: Measure, answers: Callable[[], Iterable[Array]]) -> Measure:
    blank = blank_of(answers())[0]
    return replace(
        measure,
        score=lambda want, got: characters(want, got, blank),
        count=lambda want: sum(map(len, _lines(want, blank))),
    )


_VECTORS = Measure(
    "", _unfitted, needs="more than one number along its last axis", fits=_has_vectors
)
_CHOICES = replace(_VECTORS, harm=_error_among_rivals, counts_choices=True, ruin=0.5)
_TEXT = replace(
    _CHOICES,
    needs="the axes batch, time and characters",
    fits=lambda shape: len(shape) == 3 and _has_vectors(shape),
)
_COUNTED = Measure("", _unfitted, count=np.size, ruin=0.5, takes_any_type=True, takes_any_size=True)
_ALL = (
    replace(_VECTORS, name="cosine", score=cosine, ruin=0.02),
    Measure("correlation", correlation, _squared_error, ruin=0.05),
    Measure("r2", _unfitted, ruin=0.25, fit=_fit_r2),
    replace(_CHOICES, name="top1", score=top1, count=lambda want: want.size // want.shape[-1]),
    replace(_TEXT, name="ctc", score=ctc, count=len),
    replace(_TEXT, name="characters", score=characters, count=len, fit=_fit_characters),
    replace(_VECTORS, name="kl", score=lambda a, b: 1 - divergence(a, b), is_ceiling=True),
    Measure(
        "overlap", overlap, _squared_error, lambda want: int((want > THRESHOLD).sum()), ruin=0.5
    ),
    replace(_COUNTED, name="labels", score=labels),
    replace(_COUNTED, name="rows", fit=_fit_rows),
)
MEASURES = {measure.name: measure for measure in _ALL}
