"""The charts of docs/benchmarks.md."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from report import groups, mean_speedups

_OURS, _THEIRS = "#1f6feb", "#8c959f"
_MARKERS = {"dynamic": "s", "static": "^", "8-bit blocks": "D", "4-bit blocks": "v"}
_LEAST_LOSS = 1e-4  # a logarithmic axis has no place for no loss


def draw_speedups(path, rows):
    means = {title: mean_speedups(*group) for title, *group in groups(rows)}
    figure, panels = _figure(len(means), height=2.8)
    widest = max((each for by_tool in means.values() for each in by_tool.values()), default=1)
    for panel, (title, by_tool) in zip(panels, means.items(), strict=False):
        colors = [_OURS if tool.startswith("graphopt") else _THEIRS for tool in by_tool]
        names = [tool.replace(" --target", "\n--target") for tool in by_tool]
        panel.bar_label(panel.barh(names, by_tool.values(), color=colors), fmt=" {:.2f}x")
        panel.set(xlim=(0, 1.3 * widest), xticks=[])
        panel.set_title(title, loc="left")
        panel.invert_yaxis()
        panel.tick_params(left=False)
        panel.spines["bottom"].set_visible(False)
    figure.supxlabel("Speed-up of inference, as geometric means", fontsize="medium")
    _save(figure, path)


def draw_quality(path, rows):
    figure, panels = _figure(len(rows), height=3.8)
    for panel, (name, row) in zip(panels, rows.items(), strict=False):
        results = {way: each for way, each in row["results"].items() if not each.get("fault")}
        ours = [each for each in results.values() if "floor" in each]
        panel.plot(*_points(ours), "o", color=_OURS, markersize=8, label="graphopt --dtype int8")
        for each in ours:
            panel.axhline(1 - each["floor"], color=_OURS, linestyle=":", linewidth=1)
        for way, marker in _MARKERS.items():
            panel.plot(*_points([results[way]]), marker, color=_THEIRS, label=f"stock {way}")
        panel.axvline(1, color=_THEIRS, linewidth=0.5)
        panel.set(yscale="log", ylim=(1.5, _LEAST_LOSS / 1.5))
        panel.set(xlabel="speed-up", ylabel=row["measure"])
        panel.set_title(name, loc="left")
        panel.yaxis.set_major_formatter(FuncFormatter(lambda loss, _: f"{1 - loss:g}"))
        panel.minorticks_off()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    _save(figure, path)


def draw_divergence(path, stored):
    figure, (panel,) = _figure(1, height=3.8)
    for label, row in stored["results"].items():
        point, color = (row["bytes"] / 1e6, row["kl"]), _OURS if "graphopt" in label else _THEIRS
        panel.plot(*point, "o", color=color, markersize=8)
        panel.annotate(label, point, xytext=(8, 4), textcoords="offset points")
    panel.margins(0.25)
    panel.set(xlabel="MB", ylabel="KL divergence from the float model, in nats", ylim=(0, None))
    panel.set_title(stored["model"], loc="left")
    _save(figure, path)


def _points(results):
    losses = [max(1 - each["quality"], _LEAST_LOSS) for each in results]
    return [each["speedup"] for each in results], losses


def _figure(count, height):
    figure = Figure(figsize=(12, height), layout="constrained")
    panels = figure.subplots(1, max(count, 1), squeeze=False)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _save(figure, path):
    with rc_context({"svg.hashsalt": "graphopt", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
