"""The screen that ends a run of `optimize`."""

from rich.text import Text

from graphopt.cli.terminal import byte_size, console, print_warning, styled
from graphopt.pipeline.report import Report

_SHOWN_OPERATORS = 10
_SHOWN_RULES = 3
_STATUS_STYLES = {"verified": "green", "failed": "bold red", "unverified": "yellow"}


def print_summary(report: Report) -> None:
    lines = [styled(f"{report.source} -> {report.output or '(not written)'}", "bold")]
    lines += _census(report)
    lines += [_pass_line(name, rules) for name, rules in report.passes.items()]
    if not report.passes:
        lines.append(styled("  nothing to change"))
    lines += [styled(f"  note: {note}") for note in report.notes]
    first, *rest = report.verification.describe()
    lines.append(styled(f"  {first}", _STATUS_STYLES.get(report.verification.status, "")))
    lines += [styled(f"    {line}", "dim") for line in rest]
    console().print(Text("\n").join(lines))
    for warning in report.warnings:
        print_warning(f"{report.source}: {warning}")
    for undone in report.rolled_back:
        print_warning(
            f"{report.source}: rolled back the rule {undone.rule} ({undone.pass_name}) at "
            f"{undone.node!r}: {undone.mismatch}. This is a bug in the rule; please report it."
        )
    if report.verification.status == "unverified":
        print_warning(f"{report.source}: the result is unverified: {report.verification.reason}")


def _census(report: Report) -> list[Text]:
    before, after = report.before, report.after
    pairs = {
        op: (before.operators.get(op, 0), after.operators.get(op, 0))
        for op in sorted(before.operators | after.operators)
    }
    changed = [op for op, (old, new) in pairs.items() if old != new]
    changed.sort(key=lambda op: -abs(pairs[op][0] - pairs[op][1]))
    lines = [
        _row("bytes", byte_size(before.bytes), byte_size(after.bytes), "bold"),
        _row("nodes", before.nodes, after.nodes, "bold"),
        *(_row(f"  {op}", *pairs[op]) for op in changed[:_SHOWN_OPERATORS]),
    ]
    if len(changed) > _SHOWN_OPERATORS:
        lines.append(styled(f"    and {len(changed) - _SHOWN_OPERATORS} more operators", "dim"))
    return lines


def _row(label: str, before: object, after: object, style: str = "") -> Text:
    return styled(f"  {label:<24}{before:>10} -> {after:>10}", style)


def _pass_line(name: str, rules: dict[str, int]) -> Text:
    shown = [f"{rule} {times}" for rule, times in list(rules.items())[:_SHOWN_RULES]]
    others = sum(list(rules.values())[_SHOWN_RULES:])
    return styled(f"  {name}: {', '.join(shown)}" + (f", {others} others" if others else ""))
