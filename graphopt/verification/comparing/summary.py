"""Tells what was compared, once all has agreed."""

from collections.abc import Iterable
from dataclasses import replace

from graphopt.data.dataset import shapes_of
from graphopt.verification.comparing.deployed import DeployedComparison
from graphopt.verification.comparing.interior import Comparison
from graphopt.verification.result import Verification
from graphopt.verification.running.original import Case


def summarize(comparisons: list[Comparison], deployed: DeployedComparison) -> Verification:
    runtimes = [
        r.name for each in comparisons for r in (each.runtime, each.original.runner.runtime)
    ]
    notes = [note for each in comparisons for note in each.notes] + deployed.notes
    widest = max(comparisons, key=lambda each: len(each.original.watched))
    if widest.original.branches.untracked:
        notes.append(f"not known: which way {widest.original.branches.untracked} inner Ifs went")
    if widest.original.unwatched and widest.interior:
        notes.append(f"{widest.original.unwatched} interior values were left out, to save memory")
    sensitive = {name: None for each in comparisons for name in each.sensitive}
    errors = [each.largest_error for each in comparisons]
    if deployed.policy.half_precision:  # only outputs are compared, and none may be left out
        errors += [deployed.output_error, *(each.output_error for each in comparisons)]
    if deployed.policy.rounds_halves:
        notes.append("also run in true float16, with each value rounded as on a GPU")
    return replace(
        _verified_on([case for each in comparisons for case in each.cases], runtimes, notes),
        outputs=len({name for each in comparisons for name in each.outputs}),
        interior_values=len({name for each in comparisons for name in each.interior}),
        largest_error=max(errors),
        output_error=max(each.output_error for each in comparisons),
        output_difference=max(each.output_difference for each in comparisons),
        rejudged=sum(len(each.rejudged) for each in comparisons),
        sensitive=tuple(sensitive | deployed.sensitive),
        untaken_branches=tuple(widest.original.branches.untaken),
    )


def summarize_served(deployed: DeployedComparison) -> Verification:
    assert deployed.file.way is not None
    return replace(
        _verified_on(list(deployed.results), [deployed.file.way[0].name], deployed.notes),
        outputs=len({name for got in deployed.results.values() for name in got}),
        largest_error=deployed.largest_error,
        sensitive=tuple(deployed.sensitive),
    )


def _verified_on(cases: list[Case], runtimes: Iterable[str], notes: list[str]) -> Verification:
    return Verification(
        "verified",
        runtime=" and ".join(dict.fromkeys(runtimes)),
        inputs=tuple(case.kind for case in cases),
        shapes=tuple({n: list(s) for n, s in shapes_of(case.feeds).items()} for case in cases),
        notes=tuple(dict.fromkeys(notes)),
    )
