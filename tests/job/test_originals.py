"""An original is replaced only by its equal, and exit 0 means that all was checked."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphopt
from tests.harness import assert_equivalent, ops, parse, sketch

MODEL = sketch("float[N,64] x", "a = MatMul(x, w) b = Mul(a, 2.0) y = Relu(b)", w=(64, 512))


def saved(model=MODEL, **keywords):
    onnx.save(onnx.load_from_string(model.SerializeToString()), "m.onnx", **keywords)
    return Path("m.onnx").read_bytes()


def unrunnable():
    model = onnx.load_from_string(MODEL.SerializeToString())
    model.graph.node[-1].domain = "com.example"
    model.opset_import.add(domain="com.example", version=1)
    return model


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("--in-place --dtype int8", "is converted to int8"),
        ("--out-dir . --dtype fp16", "is converted to fp16"),
        ("-o m.onnx --outputs a", "has other inputs or outputs"),
        ("--in-place --input-shape x:1,64", "has other inputs or outputs"),
        ("--in-place --rename x=data", "has other inputs or outputs"),
        ("--in-place --no-verify", "is not verified"),
    ],
)
def test_an_unequal_result_leaves_the_original_in_reach(command, line, why):
    original = saved()
    told = command("optimize", "m.onnx", *line.split(), "--report", "r.json")
    assert f"the original stays as m.onnx.orig, since the result {why}" in told.out
    assert Path("m.onnx.orig").read_bytes() == original != Path("m.onnx").read_bytes()
    assert json.loads(Path("r.json").read_text())["backup"] == "m.onnx.orig"


def test_an_equal_result_needs_no_backup(command):
    saved()
    command("optimize", "m.onnx", "--in-place")
    assert ops(onnx.load("m.onnx")) == ["MatMul", "Relu"] and not list(Path().glob("*.orig"))


def test_a_result_that_never_ran_is_no_equal(command):
    original = saved(unrunnable())
    command("optimize", "m.onnx", "--in-place")
    assert Path("m.onnx.orig").read_bytes() == original


def test_an_original_that_was_read_through_a_link_is_kept(command):
    original = saved()
    Path("link.onnx").symlink_to("m.onnx")
    command("optimize", "link.onnx", "-o", "m.onnx", "--no-verify")
    assert Path("m.onnx.orig").read_bytes() == original


def test_each_backup_keeps_its_name_and_its_weights(command):
    saved(save_as_external_data=True, location="m.onnx.data")
    command("optimize", "m.onnx", "--in-place", "--no-verify")
    flags = "--in-place", "--no-verify", "--outputs", "y", "--rename", "y=z"
    command("optimize", "m.onnx", *flags, "--report", "m.onnx.1.orig")
    assert ops(onnx.load("m.onnx.orig")) == ["MatMul", "Mul", "Relu"]
    for backup in ("m.onnx.orig", "m.onnx.2.orig"):
        assert_equivalent(MODEL, onnx.load(backup))
    assert onnx.load("m.onnx").graph.output[0].name == "z"


def test_expect_does_not_pass_because_nothing_ran(command):
    saved(unrunnable())
    np.savez("feed.npz", x=np.ones((1, 64), np.float32))
    np.savez("want.npz", y=np.zeros((1, 512), np.float32))
    told = command("optimize", "m.onnx", "--inputs", "feed.npz", "--expect", "want.npz", expect=1)
    assert "--expect could not be checked" in told.out and not Path("m.opt.onnx").exists()


def test_expect_does_not_pass_because_its_value_is_gone():
    feeds, wrong = {"x": np.ones((1, 64), np.float32)}, np.full((1, 512), 99, np.float32)
    with pytest.raises(graphopt.GraphoptError, match="against --expect, 'a'"):
        graphopt.optimize(MODEL, inputs=feeds, expect={"a": wrong})
    with pytest.raises(graphopt.GraphoptError, match="--expect could not be checked"):
        graphopt.optimize(MODEL, inputs=feeds, expect={"y": wrong}, outputs="a")


@pytest.mark.parametrize("dtype", ["fp16", "int8"])
def test_narrower_numbers_that_never_ran_are_not_written(command, dtype):
    saved(unrunnable())
    told = command("optimize", "m.onnx", "--dtype", dtype, expect=1)
    assert (
        f"narrower numbers ({dtype}) could not be checked" in told.out
        and not Path("m.opt.onnx").exists()
    )


def test_a_model_with_nothing_to_narrow_is_not_lossy(command):
    model = parse("g (int64[N] x) => (int64[N] y) { a = Identity(x) y = Neg(a) }")
    saved(model)
    command("optimize", "m.onnx", "--in-place", "--dtype", "fp16")
    assert not list(Path().glob("*.orig"))
