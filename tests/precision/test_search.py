"""Each guard of the search, and what a search costs in readings and processes."""

import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphopt import optimize
from graphopt.io import reading
from graphopt.precision import search
from tests.harness import ops, sketch
from tests.runtimes.errands import half_as_fast

RNG = np.random.default_rng(0)
MODEL = sketch("float[N,256] x", "y = MatMul(x, w)", w=RNG.standard_normal((256, 256), "f"))
# The sets that calibrate have 64 rows, and those that are kept aside 65.
SETS = [{"x": RNG.standard_normal((64 + index % 2, 256), np.float32)} for index in range(8)]


def forms(**options):
    done = optimize(MODEL, **{"dtype": "int8", "inputs": SETS, "verify": False} | options)
    return [layer["form"] for layer in done.report.details["quantization"]["layers"]]


def fussy_about(rows, score):
    return lambda want, got: score if len(want) == rows and not np.array_equal(want, got) else 1


def test_a_trial_is_judged_on_the_sets_that_did_not_calibrate():
    assert forms(keep=(fussy_about(65, 0.95), 0.9)) != ["float"]
    assert forms(keep=(fussy_about(65, 0.85), 0.9)) == ["float"]  # the mean of all would pass


@pytest.mark.parametrize("dtype", ["int8", "fp16"])
def test_the_written_file_is_judged_on_all_sets(dtype):
    assert forms(dtype=dtype, keep=(fussy_about(64, 0), 0.9)) == ["float"]


@pytest.mark.parametrize("change", [("_speedup", half_as_fast), ("_NO_SLOWER", np.inf)])
def test_a_result_that_is_slower_keeps_its_arithmetic_in_float(monkeypatch, is_slower, change):
    monkeypatch.setattr(search.Search, "_is_slower", is_slower)
    monkeypatch.setattr(search, *change)
    done = optimize(MODEL, dtype="int8", inputs=SETS, keep="cosine:0.9", verify=False)
    assert "MatMul" in ops(done.model) and done.model.ByteSize() < 0.3 * MODEL.ByteSize()
    assert any("slower here" in note for note in done.report.notes)


@pytest.mark.parametrize("dtype", ["int8", "fp16"])
def test_a_distributed_table_stays_as_it_is(dtype):
    weights = {"table": (500, 64), "w": (64, 64)}
    model = sketch("int64[N] ids", "r = Gather(table, ids) y = MatMul(r, w)", **weights)
    sets = [{"ids": RNG.integers(0, 500, 64)} for _ in range(8)]
    free, marked = (
        optimize(model, dtype=dtype, inputs=sets, keep="r2:0.9", verify=False, **flags).model
        for flags in ({}, {"distributed": "table"})
    )
    types = {tensor.name: tensor.data_type for tensor in marked.graph.initializer}
    assert types["table"] == onnx.TensorProto.FLOAT and free.ByteSize() < 0.6 * marked.ByteSize()


@pytest.mark.parametrize("flags", ["int8 --keep cosine:0.9999", "fp16 --keep cosine:0.99999999"])
def test_a_search_reads_the_model_and_starts_a_process_only_twice(command, monkeypatch, flags):
    source = Path(__file__).parents[2] / "sample_models" / "encoder.onnx"
    Path("sets").mkdir()
    for index in range(8):
        ids = RNG.integers(0, 50, (2, 12))
        np.savez(f"sets/{index}.npz", input_ids=ids, attention_mask=np.ones_like(ids))
    counts, parse, start = Counter(), reading._parse_binary, subprocess.Popen
    monkeypatch.setattr(reading, "_parse_binary", lambda path: counts.update([path]) or parse(path))
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: counts.update(["run"]) or start(*a, **k)
    )
    command("optimize", source, "-o", "out.onnx", "--inputs", "sets", "--dtype", *flags.split())
    assert (counts[source], counts["run"]) == (2, 2)
