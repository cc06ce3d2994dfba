"""Gives every output its floors: those that the user stated, or the defaults of its kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphopt.analysis.outputs import caches, origins
from graphopt.data.decoder import KEPT_LOGITS, LOGITS
from graphopt.errors import GraphoptError
from graphopt.ir.graph import Graph
from graphopt.ir.tensor import Array
from graphopt.measure.quality.arrays import Padding, as_array
from graphopt.measure.quality.defaults import for_deciding_scores, read_output, read_tokens
from graphopt.measure.quality.judging import Pieces
from graphopt.measure.quality.keep import Keep
from graphopt.measure.quality.measures import THRESHOLD
from graphopt.precision.reference import Reference
from graphopt.runtimes import Values

_ADVICE = "--keep OUTPUT=MEASURE:FLOOR picks another output, and --keep takes your own function"


@dataclass(frozen=True, eq=False)
class Floor:
    keep: Keep  # its `output` is the one that is guarded
    value: str  # what is measured: that output, or the scores that decide it
    kind: str | None  # what the output was taken for; None if the user stated the floor
    count: int  # of the things that the measure counts, in all sets
    best: float = 1  # the user's own function need not give 1 for equal outputs


class Outputs:
    """The values of the float model whose quality is measured."""

    def __init__(self, graph: Graph, keeps: Sequence[Keep], reference: Reference) -> None:
        """Each of the `keeps` names its output."""
        self.keeps, self.reference = keeps, reference
        self.padding = Padding(graph.inputs, (given.feeds for given in reference.sets))
        named, cached = {keep.output for keep in keeps}, caches(graph)
        if cached:  # an encoder's keys and values come back as the decoder's do
            cached |= {
                v.name: "" for v in graph.outputs if v.name in reference.links and v.rank == 4
            }
        found = origins(graph).items()
        self._unnamed = {name: origin for name, origin in found if name not in {*named, *cached}}
        deciding = (value.name for origin in self._unnamed.values() for value in origin.deciding)
        stated = (keep.output or "" for keep in keeps)
        self.names = list(dict.fromkeys([*stated, *self._unnamed, *deciding]))

    def floors(self, is_int4: bool) -> list[Floor]:
        """Once the reference has its answers. Raises GraphoptError if a measure doesn't fit."""
        floors = [self.floor(self._checked(keep), keep.output or "") for keep in self.keeps]
        for output, origin in self._unnamed.items():
            if output == LOGITS and KEPT_LOGITS in self.reference.feeds(0):
                kind, keeps = read_tokens(is_int4)
            else:
                kind, keeps = read_output(partial(self.answers, output), origin, is_int4)
            floors += [self.floor(replace(each, output=output), output, kind) for each in keeps]
            for name in (value.name for value in origin.deciding):
                if all(floor.value != name for floor in floors) and name not in self._unnamed:
                    keeps = for_deciding_scores(partial(self.answers, name), origin)
                    floors += [self.floor(replace(k, output=output), name, kind) for k in keeps]
        return floors

    def floor(self, keep: Keep, value: str, kind: str | None = None) -> Floor:
        measure, answers = keep.measure, partial(self.answers, value)
        if measure.is_own:
            raw = (self.reference.answer(index)[value] for index in self.reference.all)
            best = float(np.mean([measure.score(answer, answer) for answer in raw]))
            if not best >= keep.floor:
                raise GraphoptError(
                    f"{measure.name} gives {best:g} for equal outputs, below the floor; "
                    "a measure must be higher for a better result"
                )
            return Floor(keep, value, kind, 0, best)
        measure = measure.fit(measure, answers) if measure.fit else measure
        count = sum(map(measure.count, filter(np.size, answers()))) if measure.count else 0
        return Floor(replace(keep, measure=measure), value, kind, count)

    def answers(self, name: str) -> Iterator[Array]:
        for index in self.reference.all:
            answer = as_array(self.reference.answer(index)[name])
            feeds = self.reference.feeds(index) if self.padding.is_found else {}
            yield from (piece for (piece,) in self.padding.pieces(feeds, answer))

    def pieces(self, floor: Floor, feeds: Values, want: Any, got: Any) -> Pieces:
        if floor.keep.measure.is_own:
            return [(want, got)]
        return self.padding.pieces(feeds, as_array(want), as_array(got))

    def _checked(self, keep: Keep) -> Keep:
        measure, name, sets = keep.measure, keep.output or "", self.reference.sets
        if measure.takes_any_type:
            return keep
        first = as_array(self.reference.answer(0)[name])
        if first.dtype.kind != "f":
            cause = f"{measure.name} needs floats, which the output {name!r} is not"
            raise GraphoptError(f"{cause}; {_ADVICE}")
        if not measure.fits(first.shape):
            raise GraphoptError(
                f"{measure.name} needs an output with {measure.needs}, "
                f"but {name!r} has the shape {list(first.shape)}; {_ADVICE}"
            )
        if first.size == 1 and measure.name == "correlation" and len(sets) < 6:
            cause = f"the correlation of {name!r}, a single number, needs six input sets"
            raise GraphoptError(cause)
        for index in self.reference.all:
            if np.isnan(as_array(self.reference.answer(index)[name])).any():
                raise GraphoptError(f"the output {name!r} holds NaN for {sets[index].label}")
        if measure.name == "overlap" and not any((a > THRESHOLD).any() for a in self.answers(name)):
            cause = f"overlap needs numbers above {THRESHOLD}, which {name!r} never has"
            raise GraphoptError(f"{cause}; {_ADVICE}")
        return keep
