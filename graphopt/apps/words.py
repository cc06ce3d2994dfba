"""How many words of one text stay in another, in order."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

_EXACT = 8192  # words, up to which the longest common subsequence is found in one piece
_ANCHOR_LENGTHS = (64, 16, 4)
_ANCHOR_TRIES = 16
_CODE_POINTS = 0x110000


def share_kept(want: Sequence[str], got: Sequence[str]) -> float:
    """Of the longer text, so that added words count as lost ones do. It is never too high."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    a, b = [numbers[word] for word in want], [numbers[word] for word in got]
    return _common(a, b) / max(len(a), len(b)) if a or b else 1.0


def _common(a: list[int], b: list[int]) -> int:
    if a == b:
        return len(a)
    if len(a) < len(b):
        a, b = b, a
    if len(a) <= _EXACT or not b:
        return _longest_common(a, b)
    i, j = _cut(a, b)
    return _common(a[:i], b[:j]) + _common(a[i:], b[j:])


def _cut(a: list[int], b: list[int]) -> tuple[int, int]:
    """A place near the middle of `a`, and the place in `b` where the same words follow."""
    text_a, text_b = ("".join([chr(n % _CODE_POINTS) for n in each]) for each in (a, b))
    for length in _ANCHOR_LENGTHS:
        for step in range(_ANCHOR_TRIES):
            i = len(a) // 2 + step * len(a) // (4 * _ANCHOR_TRIES)
            anchor = text_a[i : i + length]
            j = text_b.find(anchor)
            if j >= 0 and j == text_b.rfind(anchor) and text_a.count(anchor) == 1:
                return i, j
    # Nothing there is unique, as in a text that repeats itself. The nearest match will do.
    i, middle = len(a) // 2, len(b) // 2
    anchor = text_a[i : i + _ANCHOR_LENGTHS[0]]
    places = text_b.find(anchor, middle), text_b.rfind(anchor, 0, middle + len(anchor))
    near = [j for j in places if j >= 0 and abs(j - middle) <= _EXACT // 8]
    return i, min(near, key=lambda j: abs(j - middle), default=middle)


def _longest_common(a: list[int], b: list[int]) -> int:
    """The usual table, with a row in the bits of one integer: a 0 is where its value goes up."""
    places: dict[int, int] = defaultdict(int)
    for place, word in enumerate(a):
        places[word] |= 1 << place
    row = ones = (1 << len(a)) - 1
    for word in b:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & ones
    return len(a) - row.bit_count()
