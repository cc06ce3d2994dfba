"""The benchmark of quantizers: speed against quality, on inputs that none of them has seen."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

import numpy as np
import onnxruntime
import samples
import tools
from cache import cached
from recipes import RECIPES
from running import in_onnxruntime, race

CALIBRATION_SETS = 32


def cosine(wanted, got):
    lengths = np.linalg.norm(wanted, axis=-1) * np.linalg.norm(got, axis=-1)
    return np.mean((wanted * got).sum(-1) / np.maximum(lengths, 1e-30))


def correlation(wanted, got):
    return cosine((wanted - wanted.mean()).ravel(), (got - got.mean()).ravel())


def ctc(wanted, got):
    def decode(scores):
        return [symbol for symbol, _ in groupby(scores[0].argmax(-1)) if symbol]

    return decode(wanted) == decode(got)


@dataclass(frozen=True)
class Task:
    make_sets: Callable
    test_sets: int
    measure: Callable  # named as `--keep` names it
    floors: tuple[float, ...]


TASKS = {
    "minilm": Task(samples.passages, 64, cosine, (0.995, 0.999)),
    "ppocr4_rec": Task(samples.printed_lines, 100, ctc, (0.9, 0.97)),
    "resnet50": Task(samples.photographs, 40, correlation, (0.98, 0.995)),
}


def input_folders(model):
    """Of the calibration sets, and of the test sets."""
    task = TASKS[model.name]

    def save(half, count, folder):
        folder.mkdir()
        for number, feeds in enumerate(islice(task.make_sets(half), count)):
            np.savez(folder / f"{number:03}.npz", **feeds)

    calibration = cached(f"samples/{model.name}/calibration", partial(save, 0, CALIBRATION_SETS))
    test = cached(f"samples/{model.name}/test", partial(save, 1, task.test_sets))
    return calibration, test


def prepare(model):
    """The folders of the input sets, and the stock recipes' files by name."""
    calibration, test = input_folders(model)
    stock = {
        name: cached(
            f"stock/{onnxruntime.__version__}/{model.name}/{name}.onnx",
            lambda path, recipe=recipe: recipe(model.fetch(), path, read_sets(calibration)),
        )
        for name, recipe in RECIPES.items()
    }
    return calibration, test, stock


def measure(model, folder):
    floors = TASKS[model.name].floors
    return compare(model, folder, prepare(model), floors, "onnxruntime", in_onnxruntime)


def compare(model, folder, prepared, floors, target, load):
    """graphopt at each floor, and the prepared files. `load` opens a file in the target."""
    task, source = TASKS[model.name], model.fetch()
    calibration, test, paths = prepared
    figures = {name: {} for name in paths}

    def quantize(floor):
        keep, result = f"{task.measure.__name__}:{floor}", folder / f"{floor}.onnx"
        flags = "--target", target, "--inputs", calibration, "--keep", keep
        outcome = tools.run_tool(tools.graphopt("graphopt --dtype int8", *flags), source, result)
        print(f"  {keep}: {outcome['fault'] or 'done'}, {outcome['seconds']:.1f} s", flush=True)
        return f"--keep {keep}", result, outcome | {"floor": floor}

    with ThreadPoolExecutor() as pool:
        for name, result, outcome in pool.map(quantize, floors):
            figures[name] = outcome
            if not outcome["fault"]:
                paths[name] = result

    test_sets, original = read_sets(test), load(source)
    runs = {name: load(path) for name, path in paths.items()}
    expected = _first_outputs(original, test_sets)
    seconds, speedups = race(original, runs, test_sets[0])
    for name, run in runs.items():
        scores = list(map(task.measure, expected, _first_outputs(run, test_sets)))
        figures[name] |= {"quality": float(np.mean(scores)), "speedup": speedups[name]}
        figures[name]["bytes"] = paths[name].stat().st_size
    return {
        "measure": task.measure.__name__,
        "test_sets": len(test_sets),
        "seconds": seconds,
        "bytes": source.stat().st_size,
        "results": figures,
    }


def read_sets(folder):
    return [dict(np.load(path)) for path in sorted(folder.iterdir())]


def _first_outputs(run, input_sets):
    return [next(iter(run(feeds).values())) for feeds in input_sets]
