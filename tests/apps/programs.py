"""Small applications, and the models that they open."""

import sys
import textwrap

import numpy as np
import onnx
from onnx import numpy_helper

from graphopt.apps.recorder import record
from graphopt.apps.recording import read_recording
from tests.harness import parse

START = """
import os, sys
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
import numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
def opened(model="m.onnx"):
    return ort.InferenceSession(model, options)
def x(value, rows=1):
    return np.full((rows, 4), value, np.float32)
def answer(session, value=1):
    return int(session.run(None, {"x": x(value)})[0][0, 0])
"""


def program(body, name="app.py"):
    with open(name, "w") as file:
        file.write(START + textwrap.dedent(body))
    return [sys.executable, name]


def write(text, path):
    onnx.save(parse(text), path)


def scaler(path, factor=2, weights=None):
    """y = factor * x. `weights` names a file beside it for the factor."""
    model = parse("g (float[N,4] x) => (float[N,4] y) { y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full(4, factor, np.float32), "w"))
    onnx.save(model, path, save_as_external_data=bool(weights), location=weights, size_threshold=0)
    return path


def recorded(folder, body):
    """The models of the program's recording, by name."""
    done = record(folder / "seen", program(body))
    assert (done.code, done.warnings) == (0, [])
    return {model.name: model for model in read_recording(folder / "seen").models}


def feeds_of(run):
    return [dict(np.load(file, allow_pickle=False)) for file in run]


def values(model):
    """The first number of `x` in each kept call."""
    return [feeds["x"].flat[0] for run in model.runs for feeds in feeds_of(run)]
