"""A model's quality over many input sets, and what to expect on sets that it has not met."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.measure.quality.keep import Keep
from graphopt.measure.quality.measures import as_scores

FEWEST_SETS = 4  # kept aside; from fewer, nothing can be said of others
_TELLING_COUNT = 8  # changed choices, from which their rate can be told
_LEAST_GAIN, _MOST_GAIN = 2, 8
_WORST_ROW = 4  # times the loss that the mean may have
_ENOUGH_TO_RUIN = 20  # things counted, or numbers compared, in one row

Pieces = Sequence[tuple[Any, ...]]  # the original's answer and the candidate's, whole or by rows


class Quality(NamedTuple):
    measured: float  # the mean over the sets
    outlook: float  # on other sets like them
    doubt: float = 0  # how much lower that may be, by chance
    harm: float = 0  # the mean, for a measure that counts choices
    ruin: float = 0  # the loss of the worst row, over the most that a row may lose

    @property
    def expected(self) -> float:
        return self.outlook - self.doubt


BROKEN = Quality(-math.inf, -math.inf)


class _Entry(NamedTuple):
    score: float
    outlook: float
    harm: float
    weight: float
    group: Hashable


class Tally:
    """Of one floor, set by set. `count` is how many things the measure counts in all sets."""

    def __init__(self, keep: Keep, count: int = 0, looks_ahead: bool = True) -> None:
        self.keep, self.measure = keep, keep.measure
        self._entries: list[_Entry] = []
        self._singles: list[tuple[float, float]] = []
        self._worst, self._is_broken = 0.0, False
        # Few choices change, so their count says little. With the error enlarged, more do.
        gain = _TELLING_COUNT / max(count * (1 - keep.floor), 1e-9)
        self._gain = min(max(gain, _LEAST_GAIN), _MOST_GAIN) if looks_ahead else 0

    def add(self, pieces: Pieces, group: Hashable = None) -> None:
        measure = self.measure
        self._is_broken |= any(self._is_unlike(want, got) for want, got in pieces)
        if not measure.is_own:
            pieces = [(want, got) for want, got in pieces if want.size or got.size]
        if self._is_broken or not pieces:
            return
        if measure.name == "correlation" and pieces[0][0].size == 1:
            self._singles.append((pieces[0][0].item(), pieces[0][1].item()))
            return
        figures = [self._figures(want, got) for want, got in pieces]
        sizes = [1] if len(pieces) == 1 else [want.size for want, _ in pieces]
        # A short line must not count for as many characters as a long one.
        counted = (measure.count(want) for want, _ in pieces if measure.count)
        weight = max(sum(counted), 1) if measure.name in ("characters", "rows") else 1
        score, outlook, harm = np.average(figures, 0, sizes).tolist()
        self._entries.append(_Entry(score, outlook, harm, weight, group))

    def quality(self) -> Quality:
        if self._is_broken:
            return BROKEN
        if self._singles:  # one score for each set: what counts is how they rank
            score = self.measure.score(*np.array(self._singles).T)
            return Quality(score, score, (1 - score) * math.sqrt(2 / len(self._singles)))
        if not self._entries:
            return Quality(1, 1)
        weights = [entry.weight for entry in self._entries]
        measured, outlook, harm = np.average([e[:3] for e in self._entries], 0, weights).tolist()
        if math.isnan(measured + outlook):
            return BROKEN
        most = max(_WORST_ROW * (1 - self.keep.floor), self.measure.ruin)
        return Quality(measured, outlook, self._doubt(outlook), harm, self._worst / most)

    def _is_unlike(self, want: Array, got: Array) -> bool:
        if self.measure.takes_any_size:
            return False
        return want.shape != got.shape or bool((np.isfinite(want) & ~np.isfinite(got)).any())

    def _figures(self, want: Array, got: Array) -> tuple[float, float, float]:
        measure = self.measure
        score = measure.score(want, got)
        if score < 1 and not measure.is_own:
            self._worst = max(self._worst, self._worst_row(want, got, score))
        if not measure.counts_choices or not self._gain:
            return score, score, 0
        a, b = as_scores(want, got)
        error = np.nan_to_num(b - a, copy=False) * self._gain
        kept = (measure.score(a, a + error) + measure.score(a, a - error)) / 2
        # Choices change at a rate that goes with the error, but one that changes twice counts once.
        return score, 1 - (1 - kept) / self._gain * (2 - kept), measure.harm_of(want, got)

    def _worst_row(self, want: Array, got: Array, score: float) -> float:
        """Along the first axis, or of the whole set if its rows hold too little to tell."""
        measure = self.measure
        count = measure.count or (np.size if measure.name == "correlation" else None)
        has_rows = want.ndim > 1 and len(want) > 1 and not measure.takes_any_size
        worst = 1 - score if count is None or count(want) >= _ENOUGH_TO_RUIN else 0
        if count and count(want) < _ENOUGH_TO_RUIN * (len(want) if has_rows else 1):
            return worst
        for row in range(len(want) if has_rows else 0):
            a, b = want[row : row + 1], got[row : row + 1]
            if count is None or count(a) >= _ENOUGH_TO_RUIN:
                worst = max(worst, 1 - measure.score(a, b))
        return worst

    def _doubt(self, outlook: float) -> float:
        """A standard error of a count, and two of the steadier measures.

        Sets that are alike, as crops of one picture are, tell little more than one of them does.
        """
        groups: dict[Hashable, float] = defaultdict(float)
        total = sum(entry.weight for entry in self._entries)
        offsets = [(entry.outlook - outlook) * entry.weight / total for entry in self._entries]
        for entry, offset in zip(self._entries, offsets, strict=True):
            groups[entry.group] += offset
        errors = (
            math.sqrt(len(each) / (len(each) - 1)) * float(np.linalg.norm(each))
            for each in (offsets, list(groups.values()))
            if len(each) > 1
        )
        return max(errors, default=0) * (1 if self.measure.power < 1 else 2)


def pooled(unseen: Quality, calibrated: Quality) -> Quality:
    """Of a measure that counts choices, over both halves of the sets.

    A model does better on the half that calibrated it. How much better shows in the harm, which
    is steadier than a count, and that half's loss is raised by as much.
    """
    advantage = math.sqrt(max(unseen.harm / calibrated.harm, 1)) if calibrated.harm else 1
    loss = (1 - unseen.outlook + (1 - calibrated.outlook) * advantage) / 2
    doubt = math.hypot(unseen.doubt, calibrated.doubt * advantage) / 2
    measured, ruin = (unseen.measured + calibrated.measured) / 2, max(unseen.ruin, calibrated.ruin)
    return Quality(measured, 1 - loss, doubt, ruin=ruin)


def sets_needed(keep: Keep, count_per_set: float) -> int:
    """To show that the floor holds on others. Half of them calibrate."""
    allowed = count_per_set * (1 - keep.floor)
    to_count = math.ceil(1 / allowed - 1e-6) if keep.measure.count and allowed > 0 else 0
    return 2 * max(FEWEST_SETS, to_count)
