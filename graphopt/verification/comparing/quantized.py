"""Looks at a quantized file, whose numbers differ by design: it must still answer in kind."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphopt.ir.proto import GraphProto
from graphopt.runtimes import Session
from graphopt.verification.comparing.deployed import DeployedComparison
from graphopt.verification.comparing.distance import largest_difference
from graphopt.verification.comparing.independence import require_independence
from graphopt.verification.result import Verification
from graphopt.verification.running.original import Case
from graphopt.verification.task import Mismatch

_SETS_FOR_ROWS = 2
_NOTE = "the values inside are the float result's, and those from end to end the quantized file's"


def judge_quantized(deployed: DeployedComparison, in_float: Verification) -> Verification:
    """Raises Mismatch. Its error is relative to the root mean square of each output."""
    deployed.excuse_empty_inputs()
    deployed.require_that_both_ran()
    original, error, difference = deployed.file.original, 0.0, 0.0
    assert original is not None
    drawn = {deployed.translation.name(name) for name in original.drawn_outputs}
    for number, (case, outputs) in enumerate(deployed.results.items()):
        wanted = deployed.translation(
            case.feeds | case.values | deployed.file.results.get(case, {})
        )
        for name, got in deployed.translation.padding.forgiven(wanted, outputs).items():
            want = wanted.get(name)
            if not isinstance(want, np.ndarray) or name in drawn:
                continue
            if _is_comparable(name, want, got, case) and number < max(len(original.task.given), 1):
                error = max(error, _relative_error(want, got))
                difference = max(difference, largest_difference(want, got))
    if error > 1 and not original.task.given:
        raise Mismatch(
            f"on made-up inputs, a quantized output is off by {error:.0%} of its size; "
            "give it --inputs"
        )
    notes = tuple(dict.fromkeys((*in_float.notes, _NOTE, *deployed.notes)))
    return replace(in_float, output_error=error, output_difference=difference, notes=notes)


def compare_rows(
    deployed: DeployedComparison, graph: GraphProto, open_float: Callable[[], Session]
) -> None:
    """Raises Mismatch if a row or a token depends on others, and did not in the float result."""
    cases = [case for case in deployed.results if not case.is_odd][:_SETS_FOR_ROWS]
    if deployed.session is None or not cases:
        return
    sets = [deployed.translation(case.feeds) for case in cases]
    seconds = deployed.policy.timeout / 4
    if require_independence(open_float, deployed.session, graph, sets, seconds):
        deployed.notes.append("rows and tokens that are independent in float stay so")


def _is_comparable(name: str, want: np.ndarray, got: np.ndarray, case: Case) -> bool:
    """Sizes that follow from the numbers, as that of a list of detections does, may change."""
    if want.dtype != got.dtype or want.ndim != got.ndim:
        raise Mismatch(f"the quantized output {name!r} has another type or rank ({case})")
    if want.shape != got.shape or want.dtype.kind != "f" or not np.isfinite(want).all():
        return False
    if not np.isfinite(got).all():
        raise Mismatch(f"the quantized output {name!r} is not finite ({case})")
    return True


def _relative_error(want: np.ndarray, got: np.ndarray) -> float:
    size = float(np.square(want, dtype=float).sum())
    return (float(np.square(got - want, dtype=float).sum()) / size) ** 0.5 if size else 0
