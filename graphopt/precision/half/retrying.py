"""Keeps in float32 what went wrong in true float16 although the plan saw no danger."""

from graphopt.precision.half.narrowing import bans_for
from graphopt.verification import Verification

_MAX_TRIES = 7


class Widening:
    def __init__(self) -> None:
        self.kept: set[str] = set()
        self.tries = 0

    @property
    def banned(self) -> frozenset[tuple[str, str]]:
        return bans_for(self.kept)

    @property
    def notes(self) -> list[str]:
        if not self.kept:
            return []
        nodes = "1 more node stays" if len(self.kept) == 1 else f"{len(self.kept)} more nodes stay"
        return [f"{nodes} float32, as the outputs were too far off in float16"]

    def widen_first_fault(self, verdict: Verification) -> bool:
        """Whether to convert again. Each try reaches twice as far back from the fault."""
        fresh = {name for ring in verdict.to_widen[: 2**self.tries] for name in ring} - self.kept
        if not fresh or self.tries == _MAX_TRIES:
            return False
        self.kept |= fresh
        self.tries += 1
        return True
