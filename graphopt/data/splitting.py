"""Splits input sets into those that calibrate and those that show how a model does on new ones."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir.tensor import Array

_FEWEST_GROUPS = 4
_PIECES = 8  # into which the sets are cut, if they are of too few groups
_ALIKE = 0.6  # the correlation from which two answers are taken for those of one picture
_FEWEST_NUMBERS, _MOST_NUMBERS = 16, 4096  # of an answer, to tell that by


class Split(NamedTuple):
    calibrating: list[int]
    unseen: list[int]
    groups: list[int]  # of each set


def split(groups: Sequence[Hashable], most: int) -> Split:
    """Each group goes to the side that has fewer sets so far. A side gets at most `most`."""
    if len(set(groups)) < _FEWEST_GROUPS:
        groups = [index * _PIECES // len(groups) for index in range(len(groups))]
    members: dict[Hashable, list[int]] = {}
    for index, group in enumerate(groups):
        members.setdefault(group, []).append(index)
    sides: tuple[list[int], list[int]] = [], []
    for indices in members.values():
        min(sides, key=len).extend(indices)
    calibrating, unseen = (sorted(side)[:: -(-len(side) // most) or 1] for side in sides)
    return Split(calibrating, unseen, [members[group][0] for group in groups])


def signature(answer: Array) -> Array | None:
    """A few of an answer's numbers, or None if it is no answer that tells sets apart."""
    if answer.dtype.kind != "f" or answer.size < _FEWEST_NUMBERS:
        return None
    return np.nan_to_num(answer.ravel()[:: -(-answer.size // _MOST_NUMBERS)], posinf=0, neginf=0)


def alike(signatures: Sequence[Array | None]) -> list[int]:
    """A group for each set. Those with much the same answer, as crops of one picture, share one."""
    alone = list(range(len(signatures)))
    sizes = {0 if each is None else each.size for each in signatures}
    if len(sizes) > 1 or 0 in sizes:
        return alone
    rows = np.array(signatures, float)
    rows -= rows.mean(0)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    groups = np.array(alone)
    for index in alone:
        near = groups[:index][rows[:index] @ rows[index] > _ALIKE]
        groups[np.isin(groups, near)] = index
    counts = np.unique(groups, return_counts=True)[1]
    is_fair = len(counts) >= _FEWEST_GROUPS and counts.max() <= len(alone) / 2
    return groups.tolist() if is_fair else alone
