"""Compares one program of the candidate with the original's results.

A value beyond its tolerance is a suspect, and gets two hearings. First it is computed again from
the original's own upstream values, which clears those that only inherited a difference. The rest
must differ no more than the original itself does when rounding-size noise is added to it.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphopt.ir import dtypes
from graphopt.verification.distance import Distance, distance, largest_difference
from graphopt.verification.excerpts import Excerpt
from graphopt.verification.interface import Translation
from graphopt.verification.original import Case, Original
from graphopt.verification.programs import Program
from graphopt.verification.runners import Refused, Runner, Values
from graphopt.verification.task import CannotVerify, Mismatch
from graphopt.verification.trials import EMPTY_AXIS, EMPTY_BATCH, UNEQUAL

Suspects = dict[tuple[int, str], Distance]  # by the number of the case and the value's name

_FUSIONS_MAY_REJECT = (EMPTY_BATCH, EMPTY_AXIS, UNEQUAL)
_HALF_TOLERANCE = 2e-2  # of a model that was converted to half precision
_EXPECT_TOLERANCE = 1e-3  # of results that another framework computed
_NOISE = 2.0**-18  # 32 roundings of a float
_HALF_NOISE = 2.0**-9  # 2 roundings of a half
_MARGIN = 4  # how many times further than the noise a suspect may be off
_DRAWS = 12
_CHAOTIC = 0.1  # an error from which a value says nothing about a model


class Comparison:
    def __init__(
        self, original: Original, program: Program, kind: type[Runner], translation: Translation
    ) -> None:
        self.original, self.program, self.kind = original, program, kind
        self.translation, self.options = translation, original.task.options
        self.tolerance = _HALF_TOLERANCE if self.options.dtype else None
        known = self._known(original.cases[0])
        self.outputs = [name for name in dict.fromkeys(program.outputs) if name in known]
        self.made = [name for node in program.proto.graph.node for name in node.output if name]
        internal = original.task.internal and not self.options.dtype
        outputs = set(self.outputs)
        self.interior = [n for n in self.made if internal and n in known and n not in outputs]
        self.cases: list[Case] = []  # those that both models ran
        self.notes: list[str] = []
        self.largest_error = self.output_error = self.output_difference = 0.0
        self.rejudged: set[str] = set()
        self.sensitive: dict[str, None] = {}
        self._inexact: set[str] = set()  # the values that differ at all

    def run(self) -> None:
        """Raises Mismatch or CannotVerify."""
        suspects = self._run_freely()
        if not suspects:
            return
        names = {name for _, name in suspects}
        cuts = [n for n in (*self.interior, *self.outputs) if n in names or n not in self._inexact]
        left = self._recomputed(suspects, cuts)
        self.sensitive = dict.fromkeys(name for _, name in left)
        self.rejudged = names - self.sensitive.keys()
        if unexplained := self._unexplained(left, cuts):
            (index, name), found = next(iter(unexplained.items()))
            what = "output" if name in self.outputs else "value"
            raise Mismatch(f"the {what} {name!r} {found.example} ({_named(self.cases[index])})")
        if not self.interior:
            self._require_telling_outputs(left)

    def _known(self, case: Case) -> Values:
        return self.translation(case.feeds | case.values)

    def _run_freely(self) -> Suspects:
        try:
            runner = self.kind(self.program, self.interior)
        except Refused as refusal:
            raise _verdict(refusal, f"{self.kind.name} can't load the result") from refusal
        self.interior = runner.watched
        suspects: Suspects = {}
        for case in self.original.cases:
            try:
                got = runner.run(self.translation(case.feeds), self.options.verify_timeout)
            except Refused as refusal:
                if self.options.opset is not None and case.kind in _FUSIONS_MAY_REJECT:
                    self.notes.append(f"the result rejects inputs of this kind: {case.kind}")
                    continue
                raise _verdict(refusal, f"the result fails on {_named(case)}") from refusal
            self._require_expected(case, got)
            known = self._known(case)
            for name in (*self.interior, *self.outputs):
                found = self._measure(known[name], got[name])
                if found.error:
                    self._inexact.add(name)
                if found.wrong:
                    suspects[len(self.cases), name] = found
                if found.error and found.comparable and name in self.outputs:
                    self.output_error = max(self.output_error, min(found.error, 1.0))
                    difference = largest_difference(known[name], got[name])
                    self.output_difference = max(self.output_difference, difference)
            self.cases.append(case)
        return suspects

    def _measure(self, want: Any, got: Any) -> Distance:
        found = distance(want, got, self.tolerance)
        if not found.wrong:
            self.largest_error = max(self.largest_error, found.error)
        return found

    def _require_expected(self, case: Case, got: Values) -> None:
        for name, want in self.translation(case.expected).items():
            if name not in got:
                self.notes.append(f"{name!r} was expected, but is no value of the result")
                continue
            if isinstance(got[name], np.ndarray) and want.dtype.kind == got[name].dtype.kind:
                want = want.astype(got[name].dtype)
            found = distance(want, got[name], self.tolerance or _EXPECT_TOLERANCE)
            if found.wrong:
                raise Mismatch(f"against --expect, {name!r} {found.example} ({case.kind})")
        if case.expected:
            self.notes.append(f"the outputs for {case.kind} are as expected")

    def _recomputed(self, suspects: Suspects, cuts: list[str]) -> Suspects:
        """The suspects that still differ when the candidate is fed the original's `cuts`."""
        made = set(self.made)
        wanted = dict.fromkeys(name for _, name in suspects if name in made)
        if not wanted:
            return suspects
        types = _types(self._known(self.cases[0]), (name for name in cuts if name in made))
        left, suspected = dict(suspects), {index for index, _ in suspects}
        try:
            excerpt = Excerpt(self.program, self.kind, wanted, types, {})
            for index, case in enumerate(self.cases):
                # A random node must run as often as it did in the original.
                if index not in suspected and not self.original.random:
                    continue
                known = self._known(case)
                for name, got in excerpt.run(known, self.options.verify_timeout).items():
                    if (index, name) in suspects:
                        left[index, name] = self._measure(known[name], got)
        except Refused as refusal:
            if refusal.out_of_resources:
                raise _verdict(refusal, "a difference could not be traced") from refusal
        return {key: found for key, found in left.items() if found.wrong}

    def _unexplained(self, suspects: Suspects, cuts: list[str]) -> Suspects:
        """The suspects that are further off than noise moves them in the original."""
        original, first = self.original, self.cases[0].values
        ours = {self.translation.name(name): name for name in first}
        made = {name for node in original.program.proto.graph.node for name in node.output}
        wanted = {ours[name]: None for _, name in suspects if ours.get(name) in made}
        wanted = {name: None for name in wanted if name not in original.random}
        if not wanted:
            return suspects
        given = [*(ours[name] for name in cuts if name in ours), *sorted(original.random)]
        types = _types(first, (name for name in given if name in made))
        left = dict(suspects)
        try:
            excerpt = Excerpt(original.program, type(original.runner), wanted, types, self._noise())
        except Refused as refusal:
            if refusal.out_of_resources:
                raise _verdict(refusal, "a difference could not be traced") from refusal
            return suspects
        for index in dict.fromkeys(index for index, _ in suspects):
            self._explain(excerpt, index, left)
            if unexplained := {key: found for key, found in left.items() if key[0] == index}:
                return unexplained
        return {}

    def _explain(self, excerpt: Excerpt, index: int, left: Suspects) -> None:
        case = self.cases[index]
        known = self._known(case)
        for _ in range(_DRAWS):
            names = [name for number, name in left if number == index]
            if not names:
                return
            try:
                noisy = excerpt.run(case.feeds | case.values, self.options.verify_timeout)
            except Refused:
                continue  # the noise changed a size
            noisy = self.translation(noisy)
            for name in (name for name in names if name in noisy):
                if _covers(distance(known[name], noisy[name], self.tolerance), left[index, name]):
                    del left[index, name]

    def _noise(self) -> dict[str, tuple[int, float]]:
        """Whole numbers are sizes, counts or masks, which no rounding changes."""
        noise = {}
        cases = [case.feeds | case.values for case in self.cases]
        for name, dtype in _types(cases[0], cases[0]).items():
            if dtype in dtypes.FLOATS and any(_has_fractions(case[name]) for case in cases):
                half = dtype == dtypes.FLOAT16 or self.options.dtype
                noise[name] = dtype, _HALF_NOISE if half else _NOISE
        return noise

    def _require_telling_outputs(self, explained: Suspects) -> None:
        for name in self.outputs:
            found = [each for (_, other), each in explained.items() if other == name]
            blind = [
                each for each in found if each.error > _CHAOTIC and each.wrong > each.size / 10
            ]
            if 2 * len(blind) >= len(self.cases):
                advice = "" if self.original.task.internal else "; try --internal"
                raise CannotVerify(f"rounding alone changes the output {name!r} too much{advice}")


def _covers(noise: Distance, found: Distance) -> bool:
    if noise.comparable != found.comparable:
        return False
    # Counting keeps a step that flips in one element from excusing all the others.
    few = found.wrong <= _MARGIN * noise.wrong
    return found.error <= _MARGIN * noise.error and (few or not noise.wrong)


def _has_fractions(array: Any) -> bool:
    sample = array.reshape(-1)[:: array.size // 4096 | 1]
    return bool((np.floor(sample) < sample).any())


def _types(values: Values, names: Iterable[str]) -> dict[str, int]:
    arrays = ((name, values.get(name)) for name in names)
    tensors = {name: array.dtype for name, array in arrays if isinstance(array, np.ndarray)}
    return {n: dtypes.STRING if t.kind == "O" else dtypes.from_numpy(t) for n, t in tensors.items()}


def _verdict(refusal: Refused, what: str) -> Exception:
    return (CannotVerify if refusal.out_of_resources else Mismatch)(f"{what}: {refusal}")


def _named(case: Case) -> str:
    arrays = [(name, feed) for name, feed in case.feeds.items() if isinstance(feed, np.ndarray)]
    shapes = [f"{name}{list(feed.shape)}" for name, feed in arrays[:2]]
    return ", ".join([f"inputs: {case.kind}", *shapes, *["..."] * (len(arrays) > 2)])
