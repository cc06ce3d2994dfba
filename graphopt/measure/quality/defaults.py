"""Reads what kind of thing an output is, and gives the floors that it gets if the user names none.

Where several readings are plausible, each adds its floor. docs/quantization.md has the table.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from graphopt.analysis.outputs import Origin
from graphopt.ir.tensor import Array
from graphopt.measure.quality.keep import Keep, parse_keep
from graphopt.measure.quality.measures import THRESHOLD, as_scores, blank_of, log_softmax

_LOOKED_AT = 16  # answers, where looking at all would take long
_ENOUGH_CHOICES = 200  # to count how many change
_MANY_CLASSES = 100  # among which the best two are often close
_ALPHABET, _VOCABULARY = 10, 2000
_LEAST_BLANKS = 0.25  # of the frames of a text
_VECTOR, _EMBEDDING = 16, 64  # numbers, from which a direction means something, and a row is wide
_PICTURE = 256  # numbers of one answer
# Four bits can't keep what eight do, and whoever asks for them knows that.
_TOKENS = {False: "kl:0.008", True: "kl:0.06"}


class Reading(NamedTuple):
    kind: str
    keeps: list[Keep]


def read_output(answers: Callable[[], Iterable[Array]], origin: Origin, is_int4: bool) -> Reading:
    kind, *floors = _read(answers, origin, is_int4)
    return Reading(kind, [parse_keep(floor) for floor in floors])


def read_tokens(is_int4: bool) -> Reading:
    """For the logits of a model that is known to write text."""
    return Reading("scores of tokens", [parse_keep(_TOKENS[is_int4])])


def for_deciding_scores(answers: Callable[[], Iterable[Array]], origin: Origin) -> list[Keep]:
    """Labels and chosen rows change too rarely to count on a few sets. Their scores tell more."""
    if origin.is_selected:
        return [parse_keep("r2:0.99")]
    return read_output(answers, Origin(True, False, []), is_int4=False).keeps


def _read(answers: Callable[[], Iterable[Array]], origin: Origin, is_int4: bool) -> list[str]:
    shapes = [each.shape for each in answers() if each.size]
    some = list(islice((each for each in answers() if each.size), _LOOKED_AT))
    if origin.is_selected:
        is_count = bool(origin.deciding) and all(np.prod(shape) == 1 for shape in shapes)
        return ["a count of chosen rows"] if is_count else ["chosen rows", "rows:0.93"]
    if not some or some[0].dtype.kind != "f":
        return ["labels", "labels:0.98"]
    rank, widths = len(shapes[0]), {shape[-1] if shape else 1 for shape in shapes}
    width = min(widths) if len(widths) == 1 else 0
    are_chances = all(0 <= each.min() <= each.max() <= 1 for each in answers() if each.size)
    sum_to_one = are_chances and all(np.allclose(each.sum(-1), 1, atol=0.01) for each in some)
    are_scores = width > 1 and (sum_to_one or (origin.are_scores and not are_chances))
    has_blanks = are_scores and rank == 3 and blank_of(some)[1] >= _LEAST_BLANKS
    if has_blanks and width >= _ALPHABET and _is_peaked(some, 0.5):
        return ["text by CTC", "characters:0.997"]
    if are_scores and width >= _VOCABULARY and rank > 2 and _is_peaked(some, 0.02):
        return ["scores of tokens", _TOKENS[is_int4]]
    if are_chances and not are_scores and any((each > THRESHOLD).any() for each in answers()):
        if rank > 2 and min(map(np.prod, shapes)) >= _PICTURE:
            return ["a mask", "overlap:0.97", "r2:0.98"]
        return ["chances", "overlap:0.97", "r2:0.998"]
    is_wide = width >= _EMBEDDING and rank <= 3
    floors = ["r2:0.99" if is_wide else "r2:0.998"]
    if min(widths) >= _VECTOR and rank <= 3 and not are_chances:
        floors.append("cosine:0.995")
    if not are_scores or rank > 3:
        return ["embeddings" if is_wide else "measurements", *floors]
    if sum(np.prod(shape[:-1]) for shape in shapes) >= _ENOUGH_CHOICES:
        floors.append(f"top1:{0.97 if width >= _MANY_CLASSES else 0.99 if sum_to_one else 0.98}")
    other = "embeddings" if is_wide else "measurements"
    return ["class scores" if sum_to_one else f"class scores or {other}", *floors]


def _is_peaked(answers: list[Array], least: float) -> bool:
    """Whether the winner stands out, as among a trained model's scores."""
    tops = (np.exp(log_softmax(as_scores(each, each)[0]).max(-1)).mean() for each in answers)
    return bool(np.mean(list(tops)) >= least)
