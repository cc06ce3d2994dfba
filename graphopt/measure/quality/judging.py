"""A model's quality over many input sets, and what to expect on sets that it has not met."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.measure.quality.keep import Keep
from graphopt.measure.quality.measures import as_scores

_TELLING_COUNT = 8  # changed choices, from which their rate can be told
_LEAST_GAIN, _MOST_GAIN = 2, 8


class Quality(NamedTuple):
    measured: float  # the mean over the sets
    outlook: float  # on other sets like them
    doubt: float = 0  # the standard error of that
    harm: float = 0  # the mean, for a measure that counts choices

    @property
    def expected(self) -> float:
        return self.outlook - self.doubt


def judge(keep: Keep, pairs: Iterable[tuple[Array, Array]], sets: int) -> Quality:
    """Each pair is the original's output and the candidate's, for some of that many sets."""
    scores, outlooks, harms, singles = [], [], [], []
    for want, got in pairs:
        if _is_broken(keep, want, got):
            return Quality(-math.inf, -math.inf)
        if want.size == 1 and keep.measure.name == "correlation":
            singles.append((want.item(), got.item()))
        elif want.size or not keep.is_built_in:
            scores.append(keep.measure.score(want, got))
            outlooks.append(_outlook(keep, want, got, sets) if keep.measure.choices else scores[-1])
            harms.append(keep.measure.harm(want, got) if keep.measure.choices else 0)
    if singles:  # one score for each set: what counts is how they rank
        score = keep.measure.score(*np.array(singles).T)
        return Quality(score, score, (1 - score) * math.sqrt(2 / len(singles)))
    if not scores:
        return Quality(1, 1)
    margin = float(np.std(outlooks, ddof=1)) / math.sqrt(len(scores)) if len(scores) > 1 else 0
    measured, outlook, harm = (float(np.mean(each)) for each in (scores, outlooks, harms))
    if math.isnan(measured + outlook + margin):
        return Quality(-math.inf, -math.inf)
    return Quality(measured, outlook, margin, harm)


def pooled(unseen: Quality, calibrated: Quality) -> Quality:
    """Of a measure that counts choices, over both halves of the sets.

    Calibration flatters its own half. How much shows in the harm, which is steadier than a count.
    """
    flattery = math.sqrt(max(unseen.harm / calibrated.harm, 1)) if calibrated.harm else 1
    loss = (1 - unseen.outlook + (1 - calibrated.outlook) * flattery) / 2
    doubt = math.hypot(unseen.doubt, calibrated.doubt * flattery) / 2
    return Quality((unseen.measured + calibrated.measured) / 2, 1 - loss, doubt)


def _is_broken(keep: Keep, want: Array, got: Array) -> bool:
    if not keep.is_built_in:
        return False
    return want.shape != got.shape or bool((np.isfinite(want) & ~np.isfinite(got)).any())


def _outlook(keep: Keep, want: Array, got: Array, sets: int) -> float:
    """Few choices change, so their count says little. With the error enlarged, more do."""
    assert keep.measure.choices is not None
    allowed = keep.measure.choices(want.shape) * sets * (1 - keep.floor)
    gain = min(max(_TELLING_COUNT / max(allowed, 1e-9), _LEAST_GAIN), _MOST_GAIN)
    want, got = as_scores(want, got)
    error = np.nan_to_num(got - want, copy=False) * gain
    kept = (keep.measure.score(want, want + error) + keep.measure.score(want, want - error)) / 2
    # Choices change at a rate that goes with the error, but one that changes twice counts once.
    return 1 - (1 - kept) / gain * (2 - kept)


def is_too_few(keep: Keep, shape: tuple[int, ...], sets: int) -> bool:
    """Whether so many unseen sets, with outputs of this shape, can't show that the floor holds."""
    choices = keep.measure.choices
    return sets < 4 or (choices is not None and choices(shape) * sets * (1 - keep.floor) < 1)
