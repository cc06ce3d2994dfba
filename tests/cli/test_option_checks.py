"""A flag does what its user meant, is told of, or is refused."""

import numpy as np
import onnx
import pytest

import graphopt
from tests.harness import parse

MODEL = "g (float[N,3,H,W] x, float gain) => (float[N,3,H,W] y) { a = Mul(x, gain) y = Relu(a) }"


def sizes(model):
    return [d.dim_param or d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim]


@pytest.mark.parametrize("word", ["None", "null", "unknown", "_", "?", "-1"])
def test_words_for_an_open_size_are_no_names(command, save, word):
    command("optimize", save(MODEL), "--no-verify", "--input-shape", f"x:({word}, 3, {word}, 8)")
    assert sizes(onnx.load("model.opt.onnx")) == ["N", 3, "H", 8]


def test_none_leaves_a_size_open_in_python():
    result = graphopt.optimize(parse(MODEL), input_shapes={"x": [None, 3, "side", 8]}, verify=False)
    assert sizes(result.model) == ["N", 3, "side", 8]


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--input-shape x:1,-1,8,8", "fixed at 3, and stays so"),
        ("--input-shape x:0,3,8,8", "always empty"),
        ("--input-shape x:batch=1,3,8,8", "name of one open size"),
        ("--input-shape x:1,,3,8,8", "empty size"),
        ("--input-value gain=1 --input-value gain=2", "the last one counts"),
        ("--inputs feed.npz", "no effect"),
        ("--passes fuse,simplify --skip fuse", "both name fuse"),
        ("--passes=", "no pass to run"),
        ("-o=out.onnx", "'=out.onnx' is taken as it stands"),
        ("--report --dry-run", "'--dry-run' is taken as it stands"),
        ("-o m.tflite", "whatever its name says"),
        ("--out-dir .", "its result replaces it"),
    ],
)
def test_a_doubtful_flag_is_told_of(command, save, flags, warning):
    assert warning in command("optimize", save(MODEL), "--no-verify", *flags.split()).err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--input-value gain=null", "null is no value"),
        ("--no-verify --inputs a.npz --expect b.npz", "verification off"),
    ],
)
def test_a_flag_that_would_give_a_wrong_result_is_refused(command, save, flags, cause):
    assert cause in command("optimize", save(MODEL), *flags.split(), expect=2).err


def test_sound_flags_get_no_warning(command, save):
    flags = "--no-verify -o out.onnx --input-shape x:N,3,-1,8 --report r.json --skip fuse"
    assert command("optimize", save(MODEL), *flags.split()).err == ""


def test_expect_wins_over_a_setting(command, save, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.graphopt]\nverify = false\n")
    ones = np.ones((1, 3, 1, 1), np.float32)
    np.savez("feed.npz", x=ones, gain=np.float32(2))
    np.savez("want.npz", y=ones * 3)
    command("optimize", save(MODEL), "--inputs", "feed.npz", "--expect", "want.npz", expect=1)


@pytest.mark.parametrize("table", ["graphopt", "tools.graphopt", "tool.graph-opt", "tool.GraphOpt"])
def test_a_misspelled_table_of_settings_is_told_of(command, save, tmp_path, table):
    (tmp_path / "pyproject.toml").write_text(f"[{table}]\nmax-size = 1\n")
    assert f"[{table}] is not read" in command("check", save(MODEL), "--no-runtime").err


@pytest.mark.parametrize(
    "name", ["relu", "ai.onnx.Relu", "onnx::Relu", "ai.onnx:Relu", ".Relu", "If Relu"]
)
def test_each_spelling_forbids_the_operator(command, save, name):
    told = command("check", save(MODEL), "--no-runtime", "--forbid-op", name, expect=1)
    assert "forbidden operator Relu" in told.out and told.err == ""


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--forbid-op Sigmiod", "did you mean Sigmoid?"),
        ("--forbid-op com.microsoft::Relu", "not a known one"),
        ("--forbid-op Loop,com.microsoft::Gelu,ai.onnx.ml.Scaler", ""),
        ("--max-opset 9 --ignore max-opset", "findings are ignored"),
    ],
)
def test_a_check_that_cannot_fail_is_told_of(command, save, flags, warning):
    told = command("check", save(MODEL), "--no-runtime", *flags.split()).err
    assert warning in told and bool(told) == bool(warning)


def test_python_warns_of_a_typo_too():
    with pytest.warns(UserWarning, match="Rleu"):
        assert graphopt.check(parse(MODEL), forbid_ops="Rleu", runtime=False) == []


def test_other_commands(command, save):
    assert "without --around" in command("show", save(MODEL), "--depth", 5).err
    assert "compared with itself" in command("verify", save(MODEL), "./model.onnx").err


@pytest.mark.parametrize(
    "flags",
    [
        "--time-limit 420",
        "--keep-output y",
        "--dtype int8 --time-limit 5",
        "--verify-timeout 5",
    ],
)
def test_no_flag_is_dropped_in_silence(command, save, flags):
    flag = flags.split()[-2]
    told = command("optimize", save(MODEL), "--no-verify", *flags.split())
    assert f"{flag} has no effect" in told.err
