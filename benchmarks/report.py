"""Turns the stored results into the marked sections of the README and the docs."""

import re
from collections import defaultdict
from statistics import geometric_mean

from tools import ENTRANTS, FOR_OPENVINO, PEERS, PLAIN, TRANSFORMERS, TUNED, UNVERIFIED

SPEED_CHART, QUALITY_CHART = "benchmarks.svg", "quality_against_speed.svg"
NOTHING = "n/a"

# The title of each measure of an optimizer, its format, and how to take it. Less is better.
_COSTS = {
    "Nodes left": ("{:.0%}", lambda row, outcome: outcome["nodes"] / row["nodes"]),
    "Bytes left": ("{:.0%}", lambda row, outcome: outcome["bytes"] / row["bytes"]),
    "Optimizer time": ("{:.1f} s", lambda _, outcome: outcome["seconds"]),
    "Optimizer memory": ("{:.0f} MiB", lambda _, outcome: outcome["peak_mib"]),
}
_ALL_TOOLS = (TUNED, FOR_OPENVINO, PLAIN, UNVERIFIED, *PEERS, TRANSFORMERS)


def filled(page, results):
    """The page's text, with each section from `<!-- NAME: start -->` to its end written anew."""

    def section(match):
        return f"{match[1]}\n\n{_SECTIONS[match[2]](results)}\n\n{match[3]}"

    return re.sub(r"(<!-- (\w+): start -->).*?(<!-- \2: end -->)", section, page, flags=re.DOTALL)


def timed_in(runtime, rows):
    return {name: row for name, row in rows.items() if "speedups" in row[runtime]}


def mean_speedups(runtime, rows):
    """By tool, for those that ran on all these models. After a fault one keeps the original."""
    rows = timed_in(runtime, rows).values()

    def mean(tool):
        speedups = [_speedup(runtime, row, tool) for row in rows]
        return geometric_mean(1 if isinstance(each, str) else each for each in speedups)

    return {
        tool: mean(tool)
        for tool in ENTRANTS[runtime]
        if rows and all(tool in row["tools"] for row in rows)
    }


def groups(rows):
    """The sets of models that have a mean speed-up: a title, the runtime and the models."""
    transformers = {name: row for name, row in rows.items() if row["transformer"]}
    for runtime, title, noun, chosen in (
        ("onnxruntime", "onnxruntime", "model", rows),
        ("onnxruntime", "onnxruntime", "transformer", transformers),
        ("openvino", "OpenVINO", "model", rows),
    ):
        if timed := timed_in(runtime, chosen):
            yield f"{title}, {len(timed)} {noun}{'s' * (len(timed) > 1)}", runtime, timed


def _speedup(runtime, row, tool):
    """A number, or the reason why there is none."""
    if tool not in row["tools"]:
        return NOTHING
    return row["tools"][tool]["fault"] or row[runtime]["speedups"][tool]


def _headline(results):
    rows = results["exact"]
    means = {f"Speed-up in {title}": mean_speedups(*group) for title, *group in groups(rows)}
    costs = [title for title in _COSTS if title != "Bytes left"]
    lines = [
        [
            f"`{tool}`",
            *(_times(each.get(tool, NOTHING)) for each in means.values()),
            *(_mean_cost(title, rows, tool) for title in costs),
        ]
        for tool in _ALL_TOOLS
        if tool != UNVERIFIED
    ]
    return _table(["Tool", *means, *costs], lines)


def _mean_cost(title, rows, tool):
    form, take = _COSTS[title]
    outcomes = [(row, row["tools"].get(tool)) for row in rows.values()]
    if not outcomes or not all(outcome for _, outcome in outcomes):
        return NOTHING
    # What a tool failed to write has the original's nodes and bytes.
    return form.format(geometric_mean(take(row, row | outcome) for row, outcome in outcomes))


def _speedups(runtime, results):
    rows, tools = results["exact"], ENTRANTS[runtime]
    lines = []
    for name, row in rows.items():
        if fault := row[runtime].get("fault"):
            lines.append([name, fault, *[NOTHING] * len(tools)])
        else:
            speedups = [_times(_speedup(runtime, row, tool)) for tool in tools]
            lines.append([name, _milliseconds(row[runtime]["seconds"]), *speedups])
    means = mean_speedups(runtime, rows)
    lines.append(["**Geometric mean**", "", *(_times(means.get(tool, NOTHING)) for tool in tools)])
    return _table(["Model", "Original", *(f"`{tool}`" for tool in tools)], lines)


def _costs(results):
    rows, parts = results["exact"], []
    for title, (form, take) in _COSTS.items():
        lines = [
            [name, *(_cost(form, take, row, tool) for tool in _ALL_TOOLS)]
            for name, row in rows.items()
        ]
        lines.append(["**Geometric mean**", *(_mean_cost(title, rows, t) for t in _ALL_TOOLS)])
        parts += [f"### {title}", _table(["Model", *(f"`{tool}`" for tool in _ALL_TOOLS)], lines)]
    return "\n\n".join(parts)


def _cost(form, take, row, tool):
    outcome = row["tools"].get(tool, {"fault": NOTHING})
    return outcome["fault"] or form.format(take(row, outcome))


def _int8(results):
    """Each floor of graphopt beside the fastest stock recipe that keeps it."""
    lines = []
    for name, row in results["quantized"].items():
        stock = {way: each for way, each in row["results"].items() if "floor" not in each}
        for ours in (each for each in row["results"].values() if "floor" in each):
            keeping = [way for way, each in stock.items() if each["quality"] >= ours["floor"]]
            best = max(keeping, key=lambda way: stock[way]["speedup"], default=None)
            rival = f"{_point(stock[best])} ({best})" if best else "none keeps it"
            lines.append([name, f"`{row['measure']}:{ours['floor']}`", _point(ours), rival])
    head = ["Model", "Floor", "`graphopt --dtype int8`", "The fastest stock recipe above the floor"]
    return _table(head, lines)


def _applications(results):
    rows = results["applications"]
    modes = dict.fromkeys(mode for row in rows.values() for mode in row["modes"])

    def cell(figures):
        return f"{_times(figures['speedup'])} at {figures['quality']:.1%}"

    lines = [[f"`{mode}`", *(cell(row["modes"][mode]) for row in rows.values())] for mode in modes]
    return _table(["`optimize --target onnxruntime`", *rows], lines)


def _point(result):
    return result.get("fault") or f"{_times(result['speedup'])} at {result['quality']:.4f}"


def _quantized(rows):
    parts = []
    for name, row in rows.items():
        lines = []
        for way, each in row["results"].items():
            if each.get("fault"):
                lines.append([f"`graphopt {way}`", each["fault"], "", "", ""])
                continue
            ours = "floor" in each
            cost = f"{each['seconds']:.0f} s, {each['peak_mib']:.0f} MiB" if ours else NOTHING
            size = f"{each['bytes'] / row['bytes']:.0%}"
            label = f"`graphopt {way}`" if ours else f"stock {way}"
            lines.append([label, _times(each["speedup"]), f"{each['quality']:.4f}", size, cost])
        parts += [
            f"**{name}** takes {_milliseconds(row['seconds'])} unquantized. "
            f"Quality is `{row['measure']}`, over {row['test_sets']} input sets.",
            _table(
                ["Quantizer", "Speed-up", "Quality", "Bytes left", "Its time and memory"], lines
            ),
        ]
    return "\n\n".join(parts) or "No model was quantized in this run."


def _models(results):
    lines = []
    for name, row in results["exact"].items():
        first = next(iter(row["shapes"].items()))
        lines.append([name, f"{row['nodes']:,}", f"{row['bytes']:,}", "`{}` {}".format(*first)])
    return _table(["Model", "Nodes", "Bytes", "First input, as timed"], lines)


def _runs(results):
    names = defaultdict(list)
    for kind, title in (
        ("exact", "Optimizers"),
        ("quantized", "Quantizers"),
        ("nncf", "Quantizers in OpenVINO"),
        ("applications", "Applications"),
    ):
        for name, row in results[kind].items():
            names[title, row["commit"]].append(name)
    lines = [[title, commit, ", ".join(each)] for (title, commit), each in names.items()]
    return _table(["Benchmark", "Commit", "Models"], lines)


def _rules(results):
    """Each rule's models, with the largest gain first."""
    gains, noises = defaultdict(dict), []
    for name, row in results["rules"].items():
        for mode, label in (("estimated", name), ("tuned", f"{name} with `--tune`")):
            if mode in row:
                noises.append(row[mode]["noise"])
                for rule, gain in row[mode]["gains"].items():
                    gains[rule][label] = gain
    lines = []
    for rule in sorted(gains, key=lambda rule: -max(gains[rule].values())):
        best, *others = sorted(gains[rule], key=gains[rule].get, reverse=True)
        elsewhere = ", ".join(f"{name} {_times(gains[rule][name])}" for name in others)
        lines.append([f"`{rule}`", _times(gains[rule][best]), best, elsewhere])
    table = _table(["Rule", "Largest gain", "On", "Where else it fires"], lines)
    least, most = (_times(end(noises, default=1)) for end in (min, max))
    return f"{table}\n\nTimed against itself, a result shows {least} to {most}, which is noise."


def _machine(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    hardware = f"{machine['processor']}, {machine['cores']} cores, {machine['system']}"
    return f"- **Hardware:** {hardware}.\n- **Versions:** {versions}."


def _times(speedup):
    return speedup if isinstance(speedup, str) else f"{speedup:.2f}x"


def _milliseconds(seconds):
    return f"{1000 * seconds:.3g} ms"


def _table(head, lines):
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *lines))


_SECTIONS = {
    "headline": _headline,
    "applications": _applications,
    "onnxruntime": lambda results: _speedups("onnxruntime", results),
    "openvino": lambda results: _speedups("openvino", results),
    "int8": _int8,
    "quantized": lambda results: _quantized(results["quantized"]),
    "nncf": lambda results: _quantized(results["nncf"]),
    "costs": _costs,
    "models": _models,
    "runs": _runs,
    "rules": _rules,
    "machine": _machine,
}
