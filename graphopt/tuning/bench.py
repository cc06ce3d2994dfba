"""`bench`: the latency, load time, memory and profile of one model, or of two in turns."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, product
from typing import Any

from graphopt.data.dataset import shapes_of
from graphopt.data.made_up.filling import Filler, Style
from graphopt.data.made_up.sizes import Shapes, Sizer
from graphopt.errors import GraphoptError, about
from graphopt.io.packing import Packed, pack, unpack
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto
from graphopt.ir.shapes import Analysis
from graphopt.measure.stopwatch import in_turns, reported_speedup
from graphopt.measure.worker import Worker
from graphopt.measure.worker_main import peak_memory
from graphopt.runtimes import Openable, Refused, RunFailed, Session, Values
from graphopt.verification import Subject

FORMAT_VERSION = 1

Facts = dict[str, Any]
Pins = Mapping[str, Sequence[int | str]]

# Of the ladders of sizes, first those that people serve: 64 tokens, or an image of 224 by 128.
_SERVING_RUNGS = (5, 4, 2, 7, 9, 12, 0)
_MOST_ATTEMPTS = 200
_MOST_PROFILED_RUNS = 20


def bench(
    runtime: type[Session],
    subjects: Sequence[tuple[str, Subject]],
    feeds: Values | None,
    pins: Pins,
    threads: int,
    seconds: float,
    progress: Callable[[str], None],
) -> Facts:
    """Without `feeds`, it makes up inputs that the first model takes."""
    given = feeds
    if given is None:
        progress("inputs")
        given = _made_up(*subjects[0], pins, runtime)
    models: list[Facts] = []
    for name, subject in subjects:
        progress(f"load {name}")
        with _running(name) as worker:
            models.append(
                {"path": name} | worker.call(_alone, runtime, subject.file, given, threads)
            )
    progress("time")
    files = [subject.file for _, subject in subjects]
    with _running(" and ".join(name for name, _ in subjects)) as worker:
        times = worker.call(_together, runtime, files, given, threads, seconds, seconds=math.inf)
    for facts, taken in zip(models, times, strict=True):
        facts["latency"] = _latency(taken)
        facts["operators"] = _within(facts["latency"]["median"], facts["operators"])
    shapes = {name: list(shape) for name, shape in shapes_of(given).items()}
    found: Facts = {"format_version": FORMAT_VERSION, "runtime": runtime.name, "threads": threads}
    found |= {"shapes": shapes, "made_up_inputs": feeds is None, "models": models}
    if len(times) == 2:
        found["speedup"], *found["speedup_range"] = reported_speedup(*times)
    return found


@contextmanager
def _running(name: str) -> Iterator[Worker]:
    with about(name), Worker() as worker:
        try:
            yield worker
        except RunFailed as failure:
            raise GraphoptError(f"it can't be run: {failure}") from failure


def _made_up(name: str, subject: Subject, pins: Pins, runtime: type[Session]) -> Values:
    with _running(name) as worker:
        return worker.call(_accepted_inputs, runtime, subject.file, pack(subject.model), pins)


def _accepted_inputs(runtime: type[Session], file: Openable, packed: Packed, pins: Pins) -> Values:
    model = unpack(ModelProto.FromString(packed.message), packed.folder)
    session, refusals = runtime(file), []
    for feeds in islice(_proposals(model, pins), _MOST_ATTEMPTS):
        try:
            session.run(feeds)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            return feeds
    raise Refused(f"it takes no made-up inputs ({refusals[0]}); give it --inputs")


def _proposals(model: Model, pins: Pins) -> Iterator[Values]:
    analysis = Analysis(model)
    for _ in range(2):  # the second time, the inputs' shapes say what the operators demand
        analysis.run()
    required = [value for value in model.graph.inputs if value.default is None]
    sizer, filler = Sizer(required, pins), Filler(required)
    tried: list[Shapes] = []
    for rung, recipe in product(_SERVING_RUNGS, sizer.recipes()):
        shapes = sizer.shapes(replace(recipe, batch=1, rung=rung))
        if shapes not in tried:
            tried.append(shapes)
            yield from (filler.feeds(shapes, style) for style in (Style.PLAIN, Style.ONES))
    # Then all that verification would try.
    yield from (filler.feeds(sizer.shapes(recipe), Style.LOW) for recipe in sizer.recipes())


def _alone(runtime: type[Session], file: Openable, feeds: Values, threads: int) -> Facts:
    """In a process of its own, whose peak memory is then this model's."""
    runtime.prepare()
    start = time.perf_counter()
    session = runtime(file, threads=threads)
    loaded = time.perf_counter()
    session.run(feeds)
    runs = min(max(int(1 / (time.perf_counter() - loaded)), 2), _MOST_PROFILED_RUNS)
    facts = {"load_seconds": loaded - start, "peak_memory": peak_memory()}
    del session
    operators = runtime.profile(file, feeds, runs, threads)
    return facts | {"operators": dict(sorted(operators.items(), key=lambda item: -item[1]))}


def _within(latency: float, operators: Mapping[str, float]) -> dict[str, float]:
    """A profiler adds time of its own to each node, which may be several times a small one's."""
    scale = min(latency / (sum(operators.values()) or 1), 1)
    return {op: seconds * scale for op, seconds in operators.items()}


def _together(
    runtime: type[Session], files: Sequence[Openable], feeds: Values, threads: int, seconds: float
) -> list[list[float]]:
    sessions = [runtime(file, threads=threads) for file in files]
    return in_turns(sessions, [feeds] * len(files), seconds)


def _latency(times: Sequence[float]) -> Facts:
    tenths = statistics.quantiles(times, n=10, method="inclusive")
    return {"median": tenths[4], "p10": tenths[0], "p90": tenths[-1], "runs": len(times)}
