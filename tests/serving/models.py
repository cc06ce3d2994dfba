"""Models with tables, and the comparison of a TableSession with onnxruntime."""

import numpy as np
import onnx

from graphopt import TableSession
from graphopt.serving import split
from tests.harness import assert_same_outputs, parse, run

TABLE = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
IDS = [{"i": np.int64(ids)} for ids in ([3, 49, 3, -1, -50, 0], [7], [])]


def lookup(body="y = Gather(w, i)", inputs="int64[N] i", opset=18, **weights):
    return parse(f"g ({inputs}) => (y) {{ {body} }}", opset, **{"w": TABLE} | weights)


def saved(model, folder):
    onnx.save(model, folder / "whole.onnx")
    return folder / "whole.onnx"


def dense_of(model, folder, store, names=("w",)):
    return split(saved(model, folder), store, folder / "dense.onnx", names).output


def assert_answers_alike(model, session, feeds):
    for each in feeds:
        want = run(model, each)
        assert_same_outputs(want, dict(zip(want, session.run(None, each), strict=True)))


def check_split(model, folder, feeds=IDS, names=("w",), store=None):
    store = store or folder / "store"
    dense = dense_of(model, folder, store, names)
    assert set(names).isdisjoint(each.name for each in onnx.load(dense).graph.initializer)
    with TableSession(dense, store=store) as session:
        assert_answers_alike(model, session, feeds)
    return dense
