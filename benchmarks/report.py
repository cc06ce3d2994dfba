"""Turns the measurements into the tables and the chart of docs/benchmarks.md."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import version
from statistics import geometric_mean

START, END = "<!-- results: start -->", "<!-- results: end -->"
CHART = "benchmarks.svg"
_PACKAGES = ("graphopt", "onnxsim", "onnxslim", "onnxscript", "onnxruntime")


@dataclass
class Outcome:
    """Of one tool on one model. After a fault, the figures of the result are missing."""

    seconds: float
    peak_mib: float
    fault: str | None
    nodes: int = 0
    bytes: int = 0
    time: float = 0


@dataclass
class Row:
    model: str
    nodes: int
    bytes: int
    outcomes: dict[str, Outcome]


# The title of each measure, its format, and how to take it. Less is better in each.
MEASURES = {
    "Nodes left": ("{:.1%}", lambda row, outcome: outcome.nodes / row.nodes),
    "Bytes left": ("{:.1%}", lambda row, outcome: outcome.bytes / row.bytes),
    "Inference time": ("{:.1%}", lambda _, outcome: outcome.time),
    "Optimizer time": ("{:.2f} s", lambda _, outcome: outcome.seconds),
    "Optimizer memory": ("{:.0f} MiB", lambda _, outcome: outcome.peak_mib),
}


def common_rows(rows):
    """Means are comparable only over the same models."""
    return [row for row in rows if not any(each.fault for each in row.outcomes.values())]


def means(rows):
    """By measure and tool."""
    return {
        title: {
            tool: geometric_mean(take(row, row.outcomes[tool]) for row in rows)
            for tool in rows[0].outcomes
        }
        for title, (_, take) in MEASURES.items()
    }


def markdown(rows):
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    machine = f"{os.cpu_count()} cores ({platform.system()}, {platform.machine()})"
    parts = [f"Measured on {machine} with Python {platform.python_version()}, {versions}."]
    if common := common_rows(rows):
        parts += [
            f"![The geometric means below, as bars]({CHART})",
            f"Geometric means over the {len(common)} models that every tool got right:",
            _summary(rows, means(common)),
        ]
    parts += ["### Nodes", _by_model(rows, lambda _, each: each.nodes, lambda row: row.nodes)]
    parts += ["### Bytes", _by_model(rows, lambda _, each: each.bytes, lambda row: row.bytes)]
    for title, (form, take) in list(MEASURES.items())[2:]:
        parts += [f"### {title}", _by_model(rows, take, form=form)]
    return "\n\n".join(parts)


def _summary(rows, averages):
    lines = []
    for tool in rows[0].outcomes:
        right = sum(not row.outcomes[tool].fault for row in rows)
        figures = [form.format(averages[title][tool]) for title, (form, _) in MEASURES.items()]
        lines.append([f"`{tool}`", f"{right} of {len(rows)}", *figures])
    return _table(["Tool", "Right", *MEASURES], lines)


def _by_model(rows, take, original=None, form="{:,}"):
    lines = []
    for row in rows:
        before = [form.format(original(row))] if original else []
        after = [each.fault or form.format(take(row, each)) for each in row.outcomes.values()]
        lines.append([row.model, *before, *after])
    tools = [f"`{tool}`" for tool in rows[0].outcomes]
    return _table(["Model", *(["Original"] if original else []), *tools], lines)


def _table(head, lines):
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *lines))


def write_section(page, text):
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    after = rest.partition(END)[2]
    page.write_text(f"{before}{START}\n\n{text}\n\n{END}{after}", encoding="utf-8")


def write_chart(path, averages):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    titles = [title for title in MEASURES if title != "Bytes left"]
    figure = Figure(figsize=(12, 2.9), layout="constrained")
    panels = figure.subplots(1, len(titles), sharey=True)
    for title, panel in zip(titles, panels, strict=True):
        tools, values = list(averages[title]), list(averages[title].values())
        colors = ["#1f6feb" if tool.startswith("graphopt") else "#a8b1bb" for tool in tools]
        labels = [MEASURES[title][0].format(value) for value in values]
        panel.bar_label(panel.barh(tools, values, color=colors), labels, padding=3)
        panel.set(xlim=(0, 1.35 * max(values)), xticks=[])
        panel.set_title(title, loc="left")
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Geometric means; shorter is better", fontsize="medium")
    with rc_context({"svg.hashsalt": "graphopt"}):
        figure.savefig(path, metadata={"Date": None})
