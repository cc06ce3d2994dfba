"""`--dtype int8` and `--keep`, from end to end."""

import json
import os

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, optimize
from graphopt.measure.quality.measures import cosine
from tests.harness import graphopt, ops, run, sketch

RNG = np.random.default_rng(0)
WIDTH = 256


def network():
    """The second path adds little to the result, so errors in it do little harm."""
    body = "t = Tanh(x) q = MatMul(t, quiet) s = Tanh(q) a = MatMul(x, loud) y = Sub(a, s)"
    loud, quiet = RNG.standard_normal((2, WIDTH, WIDTH), np.float32)
    return sketch(f"float[N,{WIDTH}] x", body, loud=loud, quiet=quiet / 100)


def sets(count):
    return [{"x": RNG.standard_normal((64, WIDTH), np.float32)} for _ in range(count)]


MODEL = network()


def quality(result):
    return np.mean([cosine(run(MODEL, x)["y"], run(result, x)["y"]) for x in sets(3)])


def test_the_command_takes_a_folder_and_tells_the_quality(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "._0.npz").write_text("left by macOS")
    for number, feeds in enumerate(sets(8)):
        np.savez(tmp_path / "in" / f"{number}.npz", **feeds)
    flags = "--dtype int8 --inputs in --report r.json --require-verified"
    done = graphopt("optimize", "m.onnx", *flags.split(), cwd=tmp_path)
    assert "quality on 8 input sets" in done.stdout and "too few" not in done.stderr
    told = json.loads((tmp_path / "r.json").read_text())["quantization"]
    result = onnx.load(tmp_path / "m.opt.onnx")
    assert (told["measure"], told["floor_is_default"], told["sets_kept_aside"]) == ("r2", True, 4)
    assert told["floors"][1]["quality"] == pytest.approx(quality(result), abs=1e-4)
    assert result.ByteSize() < 0.3 * MODEL.ByteSize()
    assert sorted(os.listdir(tmp_path)) == ["in", "m.onnx", "m.opt.onnx", "r.json"]
    again = optimize(result, dtype="int8", verify=False)
    assert again.model == result and "quantized this model before" in again.report.notes[-1]


def test_the_harmful_layer_is_widened_first():
    done = optimize(MODEL, dtype="int8", inputs=sets(8), keep=(cosine, 0.9999999), verify=False)
    layers = {each["name"]: each for each in done.report.details["quantization"]["layers"]}
    assert layers["a"]["form"] == "float" and "to keep the floor" in layers["a"]["why"]
    assert layers["q"]["form"] != "float" and quality(done.model) > 0.9999999


def test_if_nothing_can_be_narrowed_the_float_result_is_written():
    done = optimize(MODEL, dtype="int8", inputs=sets(1), keep=(np.array_equal, 1), verify=False)
    assert "no layer could be narrowed" in done.report.notes[-1]
    assert ops(done.model) == ops(MODEL)


@pytest.mark.parametrize(("dtype", "share", "least"), [("int8", 0.3, 0.999), ("int4", 0.18, 0.99)])
def test_without_inputs(dtype, share, least):
    done = optimize(MODEL, dtype=dtype, require_verified=True)
    assert done.report.warnings == ["quality was not measured on real data; --inputs gives it some"]
    assert done.model.ByteSize() < share * MODEL.ByteSize() and quality(done.model) > least
    assert not any(node.domain for node in done.model.graph.node)


def test_a_floor_for_float16_keeps_the_harmful_part_wide():
    done = optimize(MODEL, dtype="fp16", inputs=sets(2), keep="cosine:0.999999999", verify=False)
    layers = done.report.details["quantization"]["layers"]
    assert {each["name"]: each["form"] for each in layers}.items() >= {
        ("a", "float"),
        ("q", "float16"),
    }
    assert 0.7 < done.model.ByteSize() / MODEL.ByteSize() < 0.8
    assert done.report.details["quantization"]["quality"] >= 0.999999999


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": "cosine:0.9"}, "--keep needs --inputs"),
        ({"keep": "cosine:0.9", "inputs": sets(1), "dtype": None}, "--keep needs --dtype"),
        ({"dtype": "int2"}, "int8, int4"),
        ({"inputs": [{"z": np.ones(2)}]}, "no input 'z'"),
        (
            {"inputs": [*sets(3), {"x": np.full((1, WIDTH), np.nan)}]},
            "set 4: the input 'x' holds NaN",
        ),
        ({"inputs": sets(1), "keep_output": "why"}, "no output 'why'"),
        ({"inputs": sets(1), "keep": "ctc:0.9"}, "batch, time and characters"),
        ({"inputs": sets(1), "keep": (lambda a, b: abs(a - b).max(), 0.1)}, "must be higher"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, cause):
    with pytest.raises(GraphoptError, match=cause):
        optimize(MODEL, **{"dtype": "int8", "verify": False} | options)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(GraphoptError, match=r"holds no \.npz"):
        optimize(MODEL, dtype="int8", inputs=tmp_path)


def test_a_function_in_the_settings_runs_neither_in_a_check_nor_in_a_hook(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **sets(1)[0])
    (tmp_path / "own.py").write_text("open('ran', 'w').close()\nsame = lambda a, b: 1")
    settings = '[tool.graphopt]\ndtype = "int8"\nkeep = "own.py:same:1"\noptimized = true'
    (tmp_path / "pyproject.toml").write_text(settings)
    hook = {"cwd": tmp_path, "env": os.environ | {"PRE_COMMIT": "1"}}
    job = ["optimize", "m.onnx", "--inputs", "in.npz", "--no-verify"]
    graphopt("check", "m.onnx", "--no-runtime", **hook)
    assert "--trust-settings" in graphopt(*job, expect=2, **hook).stderr
    assert not (tmp_path / "ran").exists()
    graphopt(*job, "--trust-settings", **hook)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(("rows", "has_range"), [(1, False), (64, True)])
def test_a_range_is_not_taken_from_a_few_rows(rows, has_range):
    model = sketch("float[N,512] x", "y = MatMul(x, w)", w=RNG.standard_normal((512, 512), "f"))
    inputs = [{"x": RNG.standard_normal((rows, 512), np.float32)} for _ in range(16)]
    flags = {"dtype": "int8", "target": "onnxruntime", "keep": "cosine:0.99", "verify": False}
    result = optimize(model, inputs=inputs, **flags).model
    assert ("QuantizeLinear" in ops(result) and "ReduceMax" not in ops(result)) == has_range
    assert "MatMul" not in ops(result)
