import json

import onnx
import pytest

from tests.harness import graphopt, ops, sketch

MODEL = sketch("float[N,3] x", "a = Identity(x) b = MatMul(a, w) y = Mul(b, 2.0)", w=(3, 3))
GATED = sketch(
    "float[N,3] x, float gain, float[2] other",
    "n = Shape(x) a = Mul(x, gain) y = Exp(a) z = Neg(other)",
    "y, n, z",
)


@pytest.fixture
def result(command, save, tmp_path):
    def optimize(model, *flags):
        command("optimize", save(model), *flags)
        return onnx.load(tmp_path / "model.opt.onnx")

    return optimize


def test_the_summary_and_the_report(command, save, tmp_path):
    told = command("optimize", save(MODEL), "--report", "report.json")
    assert "model.onnx -> model.opt.onnx" in told.out and "verified" in told.out
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verification"]["status"], report["rolled_back"]) == ("verified", [])
    assert (report["before"]["nodes"], report["after"]["nodes"]) == (3, 1)
    assert report["passes"] == {"simplify": {"drop_identity": 1}, "fuse": {"absorb_after": 1}}


@pytest.mark.parametrize(
    ("flags", "left"),
    [(["--skip", "fuse"], "MatMul Mul"), (["--passes", "fuse"], "Identity MatMul")],
)
def test_choosing_passes(result, flags, left):
    assert ops(result(MODEL, "--no-verify", *flags)) == left.split()


def test_pins(result):
    pins = "--input-shape x:2,3 --input-value gain=1 --outputs y --outputs n"
    pinned = result(GATED, *pins.split())
    assert ops(pinned) == ["Exp"]
    assert [value.name for value in (*pinned.graph.input, *pinned.graph.output)] == ["x", "y", "n"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--input-shape q:1", "no input 'q'"),
        ("--input-shape x:1", "rank 2"),
        ("--input-shape x:1,4", "fixed at 3"),
        ("--input-shape x:1x3", "write it like"),
        ("--input-value gain=loud", "no float value"),
        ("--outputs q", "no value 'q'"),
        ("--skip simplfy", "no pass 'simplfy'"),
        ("--no-verify --require-verified", "verification off"),
        ("--in-place -o other.onnx", "only one of"),
        ("--report model.onnx", "overwrite model.onnx, which the run reads"),
    ],
)
def test_bad_usage(command, save, tmp_path, flags, cause):
    assert cause in command("optimize", save(GATED), *flags.split(), expect=2).err
    assert sorted(file.name for file in tmp_path.iterdir()) == [".git", "model.onnx"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_file_does_not_stop_the_rest(save, tmp_path, jobs):
    (tmp_path / "bad.onnx").touch()
    names = save(MODEL, "a.onnx"), "bad.onnx", save(MODEL, "b.onnx")
    flags = "--out-dir", "out", "--jobs", jobs, "--no-verify"
    assert "empty" in graphopt("optimize", *names, *flags, expect=2, cwd=tmp_path).stderr
    first, second = (tmp_path / "out" / name for name in names[::2])
    assert first.read_bytes() == second.read_bytes()
    assert ops(onnx.load(first)) == ["MatMul"]


def test_two_models_may_not_write_one_file(command, save, tmp_path):
    (tmp_path / "sub").mkdir()
    told = command(
        "optimize", save(MODEL), save(MODEL, "sub/model.onnx"), "--out-dir", "o", expect=2
    )
    assert "would both write" in told.err


def test_a_model_that_cannot_run_is_unverified(command, save, tmp_path):
    name = save("""<ir_version: 10, opset_import: ["" : 18, "vendor" : 1]>
        g (float[2] x) => (float[2] y) { a = Identity(x) y = vendor.Op(a) }""")
    command("optimize", name, "--require-verified", expect=1)
    assert not (tmp_path / "model.opt.onnx").exists()
    assert "unverified" in command("optimize", name).err
    assert ops(onnx.load(tmp_path / "model.opt.onnx")) == ["Op"]


def test_a_dry_run_can_still_dump_each_pass(command, save, tmp_path):
    command("optimize", save(MODEL), "--dry-run", "--no-verify", "--dump-passes", "steps")
    assert not (tmp_path / "model.opt.onnx").exists()
    dumps = {file.name: ops(onnx.load(file)) for file in (tmp_path / "steps").iterdir()}
    assert dumps == {"01-simplify.onnx": ["MatMul", "Mul"], "02-fuse.onnx": ["MatMul"]}


def test_passes_are_listed_in_order(command):
    names = [line.split()[0] for line in command("passes").lines if not line.startswith(" ")]
    assert " ".join(names) == (
        "simplify variable-format momentum-inputs lookup-tables lower-cond fuse "
        "classical-ml save-work runtime-fusions skip-padding"
    )
