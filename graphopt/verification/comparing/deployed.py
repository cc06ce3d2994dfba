"""The first level: compares what the two files give when the runtime opens them as users do.

No reader or writer of ours stands between. Where the outputs differ, the second level's runs tell
a fault from rounding, and from what the runtime's own optimizations do to the original.
"""

from collections.abc import Callable, Collection

import numpy as np

from graphopt.runtimes import Mode, Refused, Session, Values
from graphopt.verification.comparing.distance import distance
from graphopt.verification.comparing.interface import Translation
from graphopt.verification.comparing.rounding import Rounding, Suspects, covers, tolerance_for
from graphopt.verification.running.original import EMPTY_AXIS, EMPTY_BATCH, Case, Original
from graphopt.verification.running.original_file import OriginalFile
from graphopt.verification.task import CannotVerify, Mismatch, verdict_on


class DeployedComparison:
    def __init__(self, file: OriginalFile, translation: Translation) -> None:
        self.file, self.translation, self.policy = file, translation, file.task.policy
        self.tolerance = tolerance_for(self.policy)
        # A step or a cut is not what the original file computes, and need not run as a whole.
        self.is_part = self.policy.is_step or bool(self.policy.kept_outputs)
        self.session: Session | None = None  # of the result
        self.results: dict[Case, Values] = {}
        self.notes: list[str] = []
        self.sensitive: dict[str, None] = {}
        self.largest_error = 0.0  # among the outputs that are within tolerance
        self.output_error = 0.0  # among all that are not random
        self._refusals: dict[Case, Refused] = {}

    def run(self, open_result: Callable[[], Session], skipped: Collection[Case] = ()) -> None:
        """Raises Mismatch if the result doesn't open. Its answers are kept for `judge`."""
        try:
            session = self.session = open_result()
        except Refused as refusal:
            raise verdict_on(refusal, "the runtime can't load the result") from refusal
        for case in self.file.cases:
            if case not in skipped and (
                case in self.file.results or (self.is_part and not case.is_odd)
            ):
                try:
                    self.results[case] = session.run(
                        self.translation(case.feeds), self.policy.timeout
                    )
                except Refused as refusal:
                    self._refusals[case] = refusal

    def judge(self, drifted: Suspects) -> None:
        """`drifted` has the differences that the second level has put down to rounding."""
        self.require_that_both_ran()
        original = self.file.original
        assert original is not None
        drawn = {self.translation.name(name) for name in original.drawn_outputs}
        if drawn:
            self.notes.append(
                "outputs that are random were compared with equal seeds, not as files"
            )
        if (mask := self.policy.ignored_padding) is not None:
            self.notes.append(f"where {mask} is 0, the outputs were only checked to be finite")
        suspects: Suspects = {}
        for case, got in self.results.items():
            known = self.translation(case.feeds | case.values | self.file.results.get(case, {}))
            got = self.translation.padding.forgiven(known, got)
            for name in (name for name in got if name in known):
                found = distance(known[name], got[name], self.tolerance)
                # Without seeds, even the sizes may be drawn.
                alike = name in drawn and np.ndim(known[name]) == np.ndim(got[name])
                if name not in drawn:
                    self.output_error = max(self.output_error, min(found.error, 1.0))
                if not found.wrong:
                    self.largest_error = max(self.largest_error, found.error)
                elif not alike:
                    suspects[case, name] = found
        if suspects:
            self._hear(original, suspects, drifted)

    def excuse_empty_inputs(self) -> None:
        """Kernels for integers may refuse them."""
        for case in [case for case in self._refusals if case.kind in (EMPTY_AXIS, EMPTY_BATCH)]:
            self.notes.append(f"the result rejects inputs of this kind: {case.kind}")
            del self._refusals[case]

    def require_that_both_ran(self) -> None:
        file = self.file
        for case, refusal in self._refusals.items():
            if not (case.is_odd and self.policy.may_refuse_odd_inputs):
                raise verdict_on(refusal, f"as deployed, the result fails on {case}")
            self.notes.append(f"the result rejects inputs of this kind: {case.kind}")
        if file.way is None or (file.cases and not file.results):
            fault = (
                f"the runtime can't {'run' if file.way else 'load'} the original: {file.refusal}"
            )
            if not self.is_part:
                raise CannotVerify(fault)
            self.notes.append("the original does not run whole, so graphopt cut out the reference")
        elif not file.cases:
            self.notes.append("the files were opened, but run with casts around their narrow types")
        elif file.way[1] is not Mode.DEPLOYED and file.way[0].optimizes:
            self.notes.append(
                f"{file.way[0].name}'s optimizations fail on the original, so were off"
            )

    def _hear(self, original: Original, suspects: Suspects, drifted: Suspects) -> None:
        left: Suspects = {}
        for case in dict.fromkeys(case for case, _ in suspects):
            inside = self.translation(case.feeds | case.values)
            deployed = self.translation(self.file.results.get(case, {}))
            plain = self.translation(self.file.unoptimized(case)) if deployed else {}
            got = self.translation.padding.forgiven(inside, self.results[case])
            for name in (name for other, name in suspects if other is case):
                if name in plain and distance(plain[name], inside[name]).wrong:
                    raise Mismatch(
                        f"the output {name!r} {suspects[case, name].example} ({case}), as graphopt "
                        "reads or writes the original wrongly; please report it"
                    )
                found = distance(inside[name], got[name], self.tolerance)
                moved = distance(inside[name], deployed.get(name, inside[name]), self.tolerance)
                if moved.wrong and (not found.wrong or covers(moved, found)):
                    self.notes.append(
                        f"the runtime's own optimizations change the original's {name!r}"
                    )
                elif found.wrong and not covers(drifted.get((case, name), moved), found):
                    self.sensitive[name], left[case, name] = None, found
        for (case, name), found in Rounding(original, self.translation).unexplained(left).items():
            raise Mismatch(f"as deployed, the output {name!r} {found.example} ({case})")
