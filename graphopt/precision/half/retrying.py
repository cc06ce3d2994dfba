"""Keeps in float32 what went wrong in true float16 although the plan saw no danger."""

from graphopt.verification import Verification

_MAX_TRIES = 7
_HELPED = 0.75  # the share of the error that is left after a try that helped


class Widening:
    def __init__(self) -> None:
        self.kept: set[str] = set()
        self._tries: list[tuple[set[str], float]] = []  # what each added, and the error before it
        self._enough: set[str] | None = None  # the nodes with which it first went right

    @property
    def notes(self) -> list[str]:
        if not self.kept:
            return []
        nodes = "1 more node stays" if len(self.kept) == 1 else f"{len(self.kept)} more nodes stay"
        return [f"{nodes} float32, as the outputs were too far off in float16"]

    def widen_first_fault(self, verdict: Verification) -> bool:
        """Whether to convert again. Each try reaches twice as far back from the fault."""
        is_right = verdict.status == "verified" and not verdict.to_widen
        if self._enough is not None:
            return not is_right and self._change_to(self._enough)
        if is_right:
            self._enough = self.kept
            return self._change_to(self._those_that_helped())
        rings = verdict.to_widen[: 2 ** len(self._tries)]
        fresh = {name for ring in rings for name in ring} - self.kept
        if not fresh or len(self._tries) == _MAX_TRIES:
            return False
        self._tries.append((fresh, verdict.output_error if verdict.status == "verified" else 1))
        return self._change_to(self.kept | fresh)

    def _those_that_helped(self) -> set[str]:
        """An error that grows slowly shows long after its cause, so early tries may be idle."""
        after = [*(error for _, error in self._tries[1:]), 0]
        tries = zip(self._tries, after, strict=False)
        return {name for (names, was), now in tries if now <= was * _HELPED for name in names}

    def _change_to(self, names: set[str]) -> bool:
        changed, self.kept = names != self.kept, names
        return changed
