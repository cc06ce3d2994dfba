"""The summary says why each large weight stays in float."""

import json
from pathlib import Path

import numpy as np
import onnx

import graphopt
from tests.harness import sketch
from tests.precision.calibrating import normal

WEIGHTS = {name: normal(128, 128, seed=seed) / 11 for seed, name in enumerate("uvwp")}


def test_each_has_its_own_reason(command):
    body = """a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) d = Tanh(c) e = MatMul(d, w)
        f = Mul(e, p) g = Cast<to=11>(f) y = MatMul(g, k) z = Mul(x, small)"""
    infinite = np.where(np.eye(128), np.inf, WEIGHTS["w"])
    weights = WEIGHTS | {"w": infinite, "k": normal(128, 128).astype(float), "small": normal(128)}
    model = sketch("float[128,128] x", body, "y, z", **weights)
    model.graph.input.append(onnx.helper.make_tensor_value_info("v", 1, (128, 128)))
    onnx.save(model, "m.onnx")
    told = command("optimize", "m.onnx", "--dtype", "int8", "--no-verify", "--report", "r.json")
    found = json.loads(Path("r.json").read_text())["quantization"]["in_float"]
    assert {each["name"]: each["why"] for each in found} == {
        "k": "its type is double",
        "v": "it is listed as an input; --constant-weights makes it a constant",
        "w": "no narrower form suits it",
        "p": "no narrow form suits its use by Mul",
    }
    assert "in float: 'p' (65.5 kB): no narrow form suits its use by Mul" in told.out


def test_the_floor_is_a_reason():
    model = sketch("float[N,128] x", "y = MatMul(x, u)", u=WEIGHTS["u"])
    sets = [{"x": normal(8, 128, seed=seed)} for seed in range(8)]
    report = graphopt.optimize(model, dtype="int8", inputs=sets, keep="r2:0.99999999").report
    (weight,) = report.details["quantization"]["in_float"]
    assert weight["name"] == "u" and weight["why"].endswith("to keep the floor")
