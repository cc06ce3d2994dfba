"""The screen that ends a run of `optimize`."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from graphopt.cli.lines import Line, counted, print_lines
from graphopt.cli.terminal import byte_size, duration, print_warning
from graphopt.job.report import Report
from graphopt.verification import Verification
from graphopt.verification.speed import Speed

_SHOWN_OPERATORS = 8
_SHOWN_RULES = 3
_SHOWN_OUTPUTS = 4
_LABEL_WIDTH = 24
_STATUS_STYLES = {"verified": "green", "failed": "bold red", "unverified": "yellow"}


def print_summary(report: Report) -> None:
    print_lines(_lines(report))
    for warning in report.warnings:
        print_warning(f"{report.source}: {warning}")
    for undone in report.rolled_back:
        print_warning(
            f"{report.source}: rolled back the rule {undone.rule} ({undone.pass_name}) at "
            f"{undone.node!r}, because with that edit {undone.mismatch}"
        )
    warn_if_unverified(report.source, report.verification)
    if report.speed is not None and report.speed.is_slowdown:
        print_warning(
            f"{report.source}: the result runs slower here, at {report.speed.speedup:.2f}x; "
            "`graphopt bench` shows where the time goes"
        )


def print_overview(reports: Sequence[Report], is_folder: bool) -> None:
    """What holds for all the models of a run together."""
    if is_folder:
        print_lines(_table(reports))
    verdicts = [report.details["judge"] for report in reports if "judge" in report.details]
    for told in verdicts[:1] if is_folder else verdicts:
        quality = "nothing" if told["quality"] is None else f"{told['quality']:.6g}"
        beside = f"floor {told['floor']:g}, the original {told['original']:.6g}"
        runs = counted(told["runs"], "run")
        print_lines(
            [(f"the judge gives {told['measure']} {quality} ({beside}) after {runs}", "bold")]
        )


def _table(reports: Sequence[Report]) -> Iterator[Line]:
    yield f"{'share':>7}{'speed-up':>10}{'size':>24}  model", "bold"
    for report in reports:
        share = "" if report.share is None else f"{report.share:.0%}"
        gain = "" if report.speed is None else f"{report.speed.speedup:.2f}x"
        sizes = f"{byte_size(report.before.bytes)} -> {byte_size(report.after.bytes)}"
        result = f"-> {report.output}" if report.output else "(nothing written)"
        yield f"{share:>7}{gain:>10}{sizes:>24}  {report.source} {result}", ""
    gains = ((r.share or 0) * (1 - 1 / r.speed.speedup) for r in reports if r.speed is not None)
    if saved := sum(gains):
        yield f"at these speed-ups, the recorded run would take {1 - saved:.0%} of its time", "bold"


def warn_if_unverified(source: str | None, verification: Verification) -> None:
    if verification.status == "unverified":
        print_warning(f"{source}: the result is unverified: {verification.reason}")


def _lines(report: Report) -> Iterator[Line]:
    why = f": {report.objection}" if report.objection else ""
    result = f" -> {report.output}" if report.output else f" (nothing written{why})"
    yield f"{report.source}{result}", "bold"
    yield from _census(report)
    yield from (_pass_line(name, rules) for name, rules in report.passes.items())
    if not report.passes:
        yield "  nothing to change", ""
    yield from ((f"  note: {note}", "") for note in report.notes)
    yield from verification_lines(report.verification)
    if "quantization" in report.details:
        yield from _quantization_lines(report.details["quantization"], "judge" in report.details)
    if report.speed is not None:
        yield from _speed_lines(report.speed)


def _quantization_lines(told: dict[str, Any], is_guide: bool) -> Iterator[Line]:
    by_output: dict[str, list[dict[str, Any]]] = {}
    for floor in told.get("floors", ()):
        by_output.setdefault(floor["output"], []).append(floor)
    if by_output:
        guide = "; the judge decides, so these floors are only a guide" * is_guide
        fed_back = f", {told['fed_back']:,} of them with the model's own state" * bool(
            told["fed_back"]
        )
        yield f"  quality on {counted(told['input_sets'], 'input set')}{fed_back}{guide}", "bold"
    for output, floors in list(by_output.items())[:_SHOWN_OUTPUTS]:
        figures = ", ".join(f"{each['measure']} {each['quality']:.6g}" for each in floors)
        flags = (f"{output}={each['measure']}:{each['floor']:g}" for each in floors)
        keeps = " ".join(f"--keep {shlex.quote(flag)}" for flag in flags)
        yield f"    {output}: {figures}", "bold"
        kind = floors[0]["kind"]
        yield f"      taken for {kind}, as with {keeps}" if kind else f"      {keeps}", "dim"
    if len(by_output) > _SHOWN_OUTPUTS:
        yield f"    and {len(by_output) - _SHOWN_OUTPUTS} more outputs, which --report lists", "dim"
    forms = Counter(layer["form"].partition(",")[0] for layer in told["layers"])
    if forms:
        yield (
            f"  layers: {', '.join(f'{count} in {form}' for form, count in forms.most_common())}",
            "",
        )
    yield from _float_lines(told.get("in_float", ()))


def _float_lines(weights: Iterable[dict[str, Any]]) -> Iterator[Line]:
    by_reason: dict[str, list[dict[str, Any]]] = {}
    for weight in weights:
        by_reason.setdefault(weight["why"], []).append(weight)
    for why, alike in by_reason.items():
        more = f" and {len(alike) - 1:,} more" * (len(alike) > 1)
        size = byte_size(sum(weight["bytes"] for weight in alike))
        yield f"    in float: {alike[0]['name']!r}{more} ({size}): {why}", ""


def _speed_line(speed: Speed, subject: str = "") -> Line:
    times = f"{duration(speed.seconds_before)} -> {duration(speed.seconds_after)}"
    noise = ", within the noise" * speed.within_noise
    return f"  speed-up {speed.speedup:.2f}x{subject}{noise} ({times} on one thread)", "bold"


def _speed_lines(speed: Speed) -> Iterator[Line]:
    if speed.prompt is not None:
        ((_, tokens),) = speed.prompt.shapes.values()
        yield _speed_line(speed.prompt, f" for a prompt of {tokens} tokens")
    yield _speed_line(speed, " for each further token" if speed.prompt else "")
    if speed.runs == 1:
        yield "    each ran only once, so that is rough; `graphopt bench` times longer", "dim"
    if speed.made_up_sizes:
        yield "    timed on small, made-up sizes; --inputs gives it real ones", "dim"


def verification_lines(verification: Verification) -> Iterator[Line]:
    first, *rest = verification.describe()
    yield f"  {first}", _STATUS_STYLES.get(verification.status, "")
    yield from ((f"    {line}", "dim") for line in rest)


def _census(report: Report) -> Iterator[Line]:
    before, after = report.before, report.after
    pairs = {
        op: (before.operators.get(op, 0), after.operators.get(op, 0))
        for op in sorted(before.operators | after.operators)
    }
    changed = [op for op, (old, new) in pairs.items() if old != new]
    changed.sort(key=lambda op: -abs(pairs[op][0] - pairs[op][1]))
    # A line that stands for one operator may as well show it.
    shown = changed if len(changed) <= _SHOWN_OPERATORS + 1 else changed[:_SHOWN_OPERATORS]
    rows = [
        ("bytes", byte_size(before.bytes), byte_size(after.bytes), "bold"),
        ("nodes", f"{before.nodes:,}", f"{after.nodes:,}", "bold"),
        *((f"  {op}", f"{pairs[op][0]:,}", f"{pairs[op][1]:,}", "") for op in shown),
    ]
    width = max(_LABEL_WIDTH, *(len(label) for label, *_ in rows))
    for label, old, new, style in rows:
        yield f"  {label:<{width}}{old:>10} -> {new:>10}", style
    if len(changed) > len(shown):
        yield f"    and {len(changed) - len(shown)} more operators", "dim"


def _pass_line(name: str, rules: dict[str, int]) -> Line:
    shown = [f"{rule} {times:,}" for rule, times in list(rules.items())[:_SHOWN_RULES]]
    others = sum(list(rules.values())[_SHOWN_RULES:])
    return f"  {name}: {', '.join(shown)}" + (f", {others:,} more" if others else ""), ""
