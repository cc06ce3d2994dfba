"""`graphopt bench`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphopt.cli import flags, pins
from graphopt.cli.lines import Line, counted, print_json, print_lines
from graphopt.cli.terminal import ProgressBar, byte_size, duration
from graphopt.options import Options

Facts = dict[str, Any]

_SHOWN_OPERATORS = 10
_SHOWN_SHAPES = 3


def bench(
    a: Annotated[Path, Argument(help="The model to time.")],
    b: Annotated[Path | None, Argument(help="Another, to time in turns with it.")] = None,
    inputs: Annotated[Path | None, Option(metavar="NPZ", help="Run on these inputs.")] = None,
    input_shape: Annotated[
        list[str] | None, Option(metavar="X:1,3", help="The shape of a made-up input.")
    ] = None,
    target: Annotated[str | None, Option(help="The runtime, if not onnxruntime.")] = None,
    threads: Annotated[int, Option(min=0, help="With 0, the runtime chooses.")] = 1,
    seconds: Annotated[float, Option(min=0, max=86400, help="How long to time.")] = 3,
    custom_ops: flags.CustomOps = None,
    json: Annotated[bool, Option("--json", help="Print it all as JSON.")] = False,
) -> None:
    """Time one model or two: latency, load time, memory, and time by operator."""
    from graphopt.job.benching import bench_files

    options = Options(
        target=target,
        inputs=[inputs] if inputs else [],
        input_shapes=pins.parse_shapes(input_shape or ()),
        custom_ops=custom_ops or (),
    )
    with ProgressBar(1).working_on("bench") as bar:
        facts = bench_files([a, b] if b else [a], options, threads, seconds, bar)
    if json:
        print_json(facts)
    else:
        print_lines(_lines(facts))


def _lines(facts: Facts) -> Iterator[Line]:
    models, shapes = facts["models"], [f"{name}{s}" for name, s in facts["shapes"].items()]
    yield from (
        (f"{label}: {each['path']}", "bold") for label, each in zip("AB", models, strict=False)
    )
    threads = (
        counted(facts["threads"], "thread") if facts["threads"] else "its own number of threads"
    )
    yield (
        f"  {facts['runtime']} on {threads}, {counted(models[0]['latency']['runs'], 'run')}",
        "dim",
    )
    shown = ", ".join(shapes[:_SHOWN_SHAPES] + ["..."] * (len(shapes) > _SHOWN_SHAPES))
    yield f"  {'made-up ' * facts['made_up_inputs']}inputs: {shown or 'none'}", "dim"
    yield _row("", list("AB"[: len(models)]), "bold")
    for label, key in (
        ("latency", "median"),
        ("  fastest tenth", "p10"),
        ("  slowest tenth", "p90"),
    ):
        yield _row(label, [duration(each["latency"][key]) for each in models])
    yield _row("load time", [duration(each["load_seconds"]) for each in models])
    if models[0]["peak_memory"] is not None:
        yield _row("peak memory", [byte_size(each["peak_memory"]) for each in models])
    yield from _operators([each["operators"] for each in models])
    if "speedup" in facts:
        low, high = facts["speedup_range"]
        noise = ", within the noise" * (low <= 1 <= high)
        yield f"  speed-up of B {facts['speedup']:.2f}x ({low:.2f} to {high:.2f}){noise}", "bold"


def _operators(profiles: list[dict[str, float]]) -> Iterator[Line]:
    names = sorted({op for each in profiles for op in each})
    names.sort(key=lambda op: -max(each.get(op, 0) for each in profiles))
    if names:
        yield "  time by operator, in the shares of the runtime's profiler", "bold"
    groups = {op: [op] for op in names[:_SHOWN_OPERATORS]}
    if rest := names[_SHOWN_OPERATORS:]:
        groups[f"{len(rest)} more"] = rest
    for label, ops in groups.items():
        totals = (sum(each.get(op, 0) for op in ops) for each in profiles)
        yield _row(f"  {label}", [duration(total) if total else "-" for total in totals])


def _row(label: str, cells: list[str], style: str = "") -> Line:
    return f"  {label:<34}" + "".join(f"{cell:>12}" for cell in cells), style
