"""The second level: compares one program of the candidate with the original, value by value.

A value beyond its tolerance is a suspect, and gets two hearings. First it is computed again from
the original's own upstream values, which clears those that only inherited a difference. The rest
must differ no more than the original itself does when rounding-size noise is added to it.
"""

from typing import Any

import numpy as np

from graphopt.runtimes import Refused, Session, Values
from graphopt.verification.comparing.distance import Distance, distance, largest_difference
from graphopt.verification.comparing.excerpts import Excerpt
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.comparing.rounding import Rounding, Suspects, tensor_types, tolerance_for
from graphopt.verification.running.original import Case, Original
from graphopt.verification.running.programs import Program
from graphopt.verification.running.runner import Runner
from graphopt.verification.task import CannotVerify, Mismatch, verdict_on

_EXPECT_TOLERANCE = 1e-3  # of results that another framework computed
_CHAOTIC = 0.1  # an error from which a value says nothing about a model


class Comparison:
    def __init__(
        self, original: Original, program: Program, runtime: type[Session], translation: Translation
    ) -> None:
        self.original, self.program, self.runtime = original, program, runtime
        self.translation, self.policy = translation, original.task.policy
        self.tolerance = tolerance_for(self.policy)
        known = self._known(original.cases[0])
        self.outputs = [name for name in dict.fromkeys(program.outputs) if name in known]
        self.made = [name for node in program.proto.graph.node for name in node.output if name]
        internal = self.policy.compares_interior
        outputs = set(self.outputs)
        self.interior = [n for n in self.made if internal and n in known and n not in outputs]
        self.cases: list[Case] = []  # those that both models ran
        self.notes: list[str] = []
        self.largest_error = self.output_error = self.output_difference = 0.0
        self.drifted: Suspects = {}  # beyond their tolerance when both models run from end to end
        self.rejudged: set[str] = set()
        self.sensitive: dict[str, None] = {}
        self._inexact: set[str] = set()  # the values that differ at all
        self._explained: Suspects = {}  # by rounding
        self._runner: Runner | None = None

    def on(self, original: Original) -> "Comparison":
        """For other cases of the same original. It takes over the open session, if it may."""
        other = Comparison(original, self.program, self.runtime, self.translation)
        other._runner = None if original.random else self._runner
        return other

    def run(self) -> None:
        """Raises Mismatch or CannotVerify."""
        suspects = self.drifted = self._run_freely()
        if not suspects:
            return
        names = {name for _, name in suspects}
        cuts = [n for n in (*self.interior, *self.outputs) if n in names or n not in self._inexact]
        left = self._recomputed(suspects, cuts)
        self.sensitive = dict.fromkeys(name for _, name in left)
        self.rejudged = names - self.sensitive.keys()
        if unexplained := Rounding(self.original, self.translation).unexplained(left, cuts):
            (case, name), found = next(iter(unexplained.items()))
            what = "output" if name in self.outputs else "value"
            raise Mismatch(f"the {what} {name!r} {found.example} ({case})")
        self._explained = left

    def _known(self, case: Case) -> Values:
        return self.translation(case.feeds | case.values)

    def _run_freely(self) -> Suspects:
        try:
            runner = self._runner = self._runner or Runner(
                self.runtime, self.program, self.interior
            )
        except Refused as refusal:
            raise verdict_on(refusal, f"{self.runtime.name} can't load the result") from refusal
        self.interior = runner.watched
        suspects: Suspects = {}
        outputs = set(self.outputs)
        for case in self.original.cases:
            try:
                got = runner.run(self.translation(case.feeds), self.policy.timeout)
            except Refused as refusal:
                if self.policy.may_refuse_odd_inputs and case.is_odd:
                    self.notes.append(f"the result rejects inputs of this kind: {case.kind}")
                    continue
                raise verdict_on(refusal, f"the result fails on {case}") from refusal
            self._require_expected(case, got)
            known = self._known(case)
            got = self.translation.padding.forgiven(known, got)
            for name in (*self.interior, *self.outputs):
                found = self._measure(known[name], got[name])
                if found.error:
                    self._inexact.add(name)
                if found.wrong:
                    suspects[case, name] = found
                if found.error and found.comparable and name in outputs:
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
        """A value that the passes have removed is taken from the original."""
        expected, got = self.translation(case.expected), self.translation(case.values) | got
        got = self.translation.padding.forgiven(self.translation(case.feeds) | expected, got)
        if lacking := [name for name in expected if name not in got]:
            fault = f"{lacking[0]!r} was expected, but is no value of the result"
            if not self.policy.kept_outputs or len(lacking) == len(expected):
                raise CannotVerify(fault)
            self.notes.append(fault)
        for name, want in ((name, want) for name, want in expected.items() if name in got):
            if isinstance(got[name], np.ndarray) and want.dtype.kind == got[name].dtype.kind:
                want = want.astype(got[name].dtype)
            found = distance(want, got[name], self.tolerance or _EXPECT_TOLERANCE)
            if found.wrong:
                raise Mismatch(f"against --expect, {name!r} {found.example} ({case.kind})")
        if case.expected:
            self.notes.append("the outputs are as --expect has them")

    def _recomputed(self, suspects: Suspects, cuts: list[str]) -> Suspects:
        """The suspects that still differ when the candidate is fed the original's `cuts`."""
        made = set(self.made)
        wanted = dict.fromkeys(name for _, name in suspects if name in made)
        if not wanted:
            return suspects
        types = tensor_types(self._known(self.cases[0]), (name for name in cuts if name in made))
        left, suspected = dict(suspects), {case for case, _ in suspects}
        try:
            excerpt = Excerpt(self.program, self.runtime, wanted, types, {})
            for case in self.cases:
                # A random node must run as often as it did in the original.
                if case not in suspected and not self.original.random:
                    continue
                known = self._known(case)
                again = excerpt.run(known, self.policy.timeout)
                for name, got in self.translation.padding.forgiven(known, again).items():
                    if (case, name) in suspects:
                        left[case, name] = self._measure(known[name], got)
        except Refused as refusal:
            if refusal.out_of_resources:
                raise verdict_on(refusal, "a difference could not be traced") from refusal
        return {key: found for key, found in left.items() if found.wrong}

    def require_telling_outputs(self) -> None:
        """If nothing else was compared, most runs must give outputs that mean something."""
        for name in () if self.interior else self.outputs:
            found = [each for (_, other), each in self._explained.items() if other == name]
            blind = [
                each for each in found if each.error > _CHAOTIC and each.wrong > each.size / 10
            ]
            if 2 * len(blind) >= len(self.cases):
                advice = (
                    ""
                    if self.policy.compares_interior or self.policy.half_precision
                    else "; try --internal"
                )
                raise CannotVerify(f"rounding alone changes the output {name!r} too much{advice}")
