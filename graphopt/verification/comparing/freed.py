"""Runs the result's file at sizes that the original has fixed, and so can't be given."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from graphopt.analysis.freed_sizes import Freed, freed_sizes
from graphopt.ir.proto import GraphProto
from graphopt.measure.protos import copied
from graphopt.runtimes import Refused, Values
from graphopt.verification.comparing.deployed import DeployedComparison
from graphopt.verification.comparing.distance import distance
from graphopt.verification.comparing.excerpts import Excerpt
from graphopt.verification.comparing.rounding import tensor_types
from graphopt.verification.running.original import Original
from graphopt.verification.task import CannotVerify, Mismatch, verdict_on

_PIECES = 3


def compare_freed_sizes(deployed: DeployedComparison, candidate: GraphProto) -> None:
    """Raises Mismatch or CannotVerify."""
    original, policy = deployed.file.original, deployed.policy
    if original is None or not policy.pinned_shapes:
        return
    graph = original.model.graph
    fed = [v for v in graph.values() if v in graph.inputs or v.name in policy.starts]
    freed = freed_sizes(fed, policy.pinned_shapes)
    for is_batch, compare in ((True, _Trial.batches), (False, _Trial.lengths)):
        group = [each for each in freed if each.is_batch == is_batch]
        if axes := _axes_named({each.name for each in group}, candidate):
            try:
                compare(_Trial(deployed, original, axes), group)
            except Refused as refusal:
                raise verdict_on(refusal, "the freed size fails at another number") from refusal


def _axes_named(names: set[str], candidate: GraphProto) -> dict[str, list[int]]:
    """A value that the result starts at may have a multiple of the size."""
    found: dict[str, list[int]] = {}
    for value in candidate.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if names & {dim.dim_param, *re.split(r"[*+]", dim.dim_param)}:
                found.setdefault(value.name, []).append(axis)
    return found


class _Trial:
    def __init__(
        self, deployed: DeployedComparison, original: Original, axes: dict[str, list[int]]
    ) -> None:
        if deployed.session is None or not deployed.results:
            raise CannotVerify("the result's file can't be run, to try its freed sizes")
        self.deployed, self.original, self.axes = deployed, original, axes
        self.session, self.translation = deployed.session, deployed.translation
        self.seconds, self.base = deployed.policy.timeout, original.cases[0]
        drawn = set(map(self.translation.name, original.drawn_outputs))
        self.outputs = [name for name in self.session.outputs if name not in drawn]

    def batches(self, freed: list[Freed]) -> None:
        """Each row must be what the original gives when it is run piece by piece."""
        size, pieces = freed[0].size, self._pieces()
        alone = [self.session.run(piece, self.seconds) for piece in pieces]
        counts = sorted({1, 2, 2 * size + 1} - {size})
        for rows in counts:
            feeds = dict(pieces[0])
            for name, (axis, *_) in self.axes.items():
                feeds[name] = _joined([piece[name] for piece in pieces], axis, rows, size)
            got = self.session.run(feeds, self.seconds)
            for name in self.outputs:
                # The result's own pieces share its rounding, which has been judged already.
                wants = (
                    _as_joined([p[name] for p in run], got[name], rows, size)
                    for run in (pieces, alone)
                )
                self._require_one_of(list(wants), got[name], name, f"a batch of {rows}")
        tried = " and ".join(map(str, counts))
        self.deployed.notes.append(f"batches of {tried} agree with the original, piece by piece")

    def lengths(self, freed: list[Freed]) -> None:
        """The reference is the original's nodes, with no declared shape to hold them back."""
        feeds = dict(self.base.feeds)
        for each in freed:
            array = feeds[each.value.name]
            feeds[each.value.name] = np.concatenate([array, np.flip(array, each.axis)], each.axis)
        program = replace(self.original.program, proto=copied(self.original.program.proto))
        for value in program.proto.graph.input:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        starts = self.deployed.policy.starts
        cuts = tensor_types(feeds, starts if any(e.value.name in starts for e in freed) else ())
        wanted = dict.fromkeys(n for n in (*program.outputs, *starts) if n not in cuts)
        reference = Excerpt(program, self.original.runner.runtime, wanted, cuts, {})
        want = self.translation(feeds | reference.run(feeds, self.seconds))
        got = self.translation.padding.forgiven(want, self.session.run(want, self.seconds))
        for name in self.outputs:
            self._require_one_of([want[name]], got[name], name, "twice the freed size")
        self.deployed.notes.append("at twice the freed size, it agrees with the original's nodes")

    def _pieces(self) -> list[Values]:
        """Inputs and outputs of runs that differ in nothing but the numbers in the batch."""
        base, name = self.base.feeds, self.translation.name
        shared = {n: base[n] for n in base if name(n) in set(self.session.inputs) - set(self.axes)}
        alike = [
            case.feeds
            for case in self.original.cases
            if case.feeds.keys() == base.keys()
            and all(np.shape(case.feeds[n]) == np.shape(base[n]) for n in tensor_types(base, base))
        ]
        runs = [feeds | shared for feeds in (alike * _PIECES)[:_PIECES]]
        return [self.translation(f | self.original.runner.run(f, self.seconds)) for f in runs]

    def _require_one_of(self, wants: list[Any], got: Any, name: str, inputs: str) -> None:
        found = [distance(want, got, self.deployed.tolerance) for want in wants]
        if all(each.wrong for each in found):
            raise Mismatch(f"at {inputs}, the output {name!r} {found[0].example}")


def _joined(pieces: list[Any], axis: int, rows: int, size: int) -> Any:
    """The first `rows` rows of pieces that have `size` each."""
    return np.concatenate(pieces, axis).take(range(pieces[0].shape[axis] * rows // size), axis)


def _as_joined(pieces: list[Any], got: Any, rows: int, size: int) -> Any:
    """Along the axis that has grown. An output that has not must suit every piece."""
    if not isinstance(got, np.ndarray):
        return pieces[0]
    sizes = enumerate(zip(pieces[0].shape, got.shape, strict=False))
    grown = [axis for axis, (was, now) in sizes if was != now]
    if grown:
        return _joined(pieces, grown[0], rows, size)
    return next((piece for piece in pieces if distance(piece, pieces[0]).wrong), pieces[0])
