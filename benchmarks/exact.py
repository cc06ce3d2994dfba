"""The benchmark of optimizers that must keep a model's answers."""

import hashlib
import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import tools
from running import RUNTIMES, count_nodes, race


def prepare(model):
    model.fetch()


def measure(model, folder):
    """Each tool's result is made once, and then judged in each runtime that it is meant for."""
    source, input_sets = model.fetch(), model.input_sets()
    np.savez(folder / "timed.npz", **input_sets[0])
    row = {"nodes": count_nodes(source), "bytes": source.stat().st_size, "tools": {}}
    row["shapes"] = {name: array.shape for name, array in input_sets[0].items()}
    row["transformer"] = bool(model.transformer)
    results = {}
    for number, (tool, command) in enumerate(tools.commands(model, folder / "timed.npz").items()):
        result = folder / str(number) / "result.onnx"
        result.parent.mkdir()
        figures = row["tools"][tool] = tools.run_tool(command, source, result)
        if not figures["fault"]:
            results[tool] = result
            figures["nodes"] = count_nodes(result)
            figures["bytes"] = sum(path.stat().st_size for path in result.parent.iterdir())
        print(f"  {tool}: {figures['fault'] or 'done'}, {figures['seconds']:.1f} s", flush=True)
    for runtime, entrants in tools.ENTRANTS.items():
        paths = {tool: results[tool] for tool in entrants if tool in results}
        row[runtime] = _apart(_judge, runtime, source, paths, input_sets, model.tolerance)
    return row


def _apart(function, *arguments):
    """Calls it in a process of its own, which a runtime may crash."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            return {"fault": "the runtime crashed"}


def _judge(runtime, source, paths, input_sets, tolerance):
    """A `fault`, or the original's `seconds` and `speedups`: for each tool a number or a fault."""
    original, expected = _try_out(runtime, source, input_sets)
    if not original:
        return {"fault": "the original doesn't run"}
    digests = {tool: _digest(path) for tool, path in paths.items()}
    right, faults = {}, {}
    for digest, path in {digests[tool]: path for tool, path in paths.items()}.items():
        run, answers = _try_out(runtime, path, input_sets)
        if not run:
            faults[digest] = "doesn't run"
        elif all(_agree(*pair, tolerance) for pair in zip(expected, answers, strict=True)):
            right[digest] = run
        else:
            faults[digest] = "wrong result"
    seconds, speedups = race(original, right, input_sets[0])
    verdicts = speedups | faults
    return {"seconds": seconds, "speedups": {tool: verdicts[digests[tool]] for tool in paths}}


def _digest(path):
    """The same bytes are judged once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _try_out(runtime, path, input_sets):
    try:
        run = RUNTIMES[runtime](path)
        return run, [run(feeds) for feeds in input_sets]
    except ImportError:
        raise
    except Exception as error:  # onnxruntime's errors have no other common base
        print(f"  {runtime} refuses {path}: {' '.join(str(error).split())[-200:]}", flush=True)
        return None, None


def _agree(expected, answers, tolerance):
    return all(
        name in answers
        and (wanted.shape, wanted.dtype) == (answers[name].shape, answers[name].dtype)
        and np.allclose(answers[name], wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
        for name, wanted in expected.items()
    )
