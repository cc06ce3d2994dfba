"""A few of the input sets that a result was verified on, to run again in another runtime."""

from dataclasses import dataclass
from typing import NamedTuple

from graphopt.runtimes import OrtSession, Values
from graphopt.verification.comparing.deployed import DeployedComparison
from graphopt.verification.running.original import NAN, OVERRIDDEN
from graphopt.verification.timing import has_made_up_sizes

_MOST = 3


class Run(NamedTuple):
    feeds: Values
    answers: Values  # without those that are random


@dataclass(frozen=True)
class Samples:
    runs: dict[str, tuple[Run | None, Run]]  # of the original and the result, by the set's label
    are_real: bool
    made_up_sizes: bool
    version: str  # of onnxruntime


def samples_of(deployed: DeployedComparison) -> Samples:
    """Other runtimes promise nothing for a NaN or an empty input, and let no weight be fed."""
    file, runs = deployed.file, dict[str, tuple[Run | None, Run]]()
    assert file.original is not None
    drawn = set(file.original.drawn_outputs)
    drawn |= {deployed.translation.name(name) for name in drawn}

    is_whole = not deployed.is_part and not deployed.policy.starts

    def run(feeds: Values, answers: Values) -> Run:
        return Run(feeds, {name: answer for name, answer in answers.items() if name not in drawn})

    usual = [c for c in deployed.results if not c.is_odd and c.kind not in (NAN, OVERRIDDEN)]
    # The user's own sets come first. They suit a runtime that needs fixed sizes, as others may not.
    for case in usual[: min(len(file.task.given), _MOST) or _MOST]:
        before = run(case.feeds, file.results[case]) if case in file.results and is_whole else None
        after = run(deployed.translation(case.feeds), deployed.results[case])
        runs.setdefault(str(case), (before, after))
    return Samples(runs, bool(file.task.given), has_made_up_sizes(deployed), OrtSession.version())
