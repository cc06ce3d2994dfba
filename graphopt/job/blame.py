"""Finds the edit that made a result wrong, by bisecting the log, and bans it."""

from collections.abc import Callable

from graphopt.ir.log import Log
from graphopt.job.report import Rollback
from graphopt.verification import Verification

_MAX_ROLLBACKS = 8


class Blame:
    def __init__(self, probe: Callable[[Log], Verification]) -> None:
        """`probe` runs the pipeline from the start under a log, and verifies the result."""
        self.probe = probe
        self.banned: frozenset[tuple[str, str]] = frozenset()
        self.undone: list[Rollback] = []

    def undo_first_fault(self, failed: Log, mismatch: Verification) -> bool:
        """False if nothing failed or no edit is to blame, as when a requested change is."""
        if mismatch.status != "failed" or not failed.edits or len(self.undone) >= _MAX_ROLLBACKS:
            return False
        if self._first(0).status != "verified":
            return False
        good, bad = 0, len(failed.edits)
        while bad - good > 1:
            middle = (good + bad) // 2
            verification = self._first(middle)
            if verification.status == "failed":
                bad, mismatch = middle, verification
            else:
                good = middle
        edit = failed.edits[bad - 1]
        # A rule that is wrong twice is not trusted anywhere in this model.
        repeated = any(earlier.rule == edit.rule for earlier in self.undone)
        self.banned |= {(edit.rule, "" if repeated else edit.anchor)}
        self.undone.append(Rollback(edit.pass_name, edit.rule, edit.node, mismatch.reason))
        return True

    def _first(self, edits: int) -> Verification:
        return self.probe(Log(limit=edits, banned=self.banned))
