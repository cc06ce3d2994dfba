import hashlib
import json

import pytest

from tests.harness import parse

BRANCH = """g (float[N,300] x, bool c) => (float[N,300] y) <float two = {2}> {
  a = Add(x, w)
  y = If(c) <
    else_branch = e () => (float[N,300] q) { q = LeakyRelu<alpha = 0.1>(a) },
    then_branch = t () => (float[N,300] p) { p = Mul(a, two) }>
}"""
STEPS = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(9))
CHAIN = f"g (float[2] t0) => (float[2] t9) {{ {STEPS} }}"


def test_the_whole_text(command, save):
    model = parse(BRANCH, w=(300,))
    digest = hashlib.sha256(model.graph.initializer[1].raw_data).hexdigest()[:16]
    assert command("show", save(model)).lines == [
        "ir_version: 10",
        "opset ai.onnx: 18",
        "",
        "graph {",
        "  input x: float[N,300]",
        "  input c: bool[]",
        f"  weight w: float[300] = sha256:{digest}",
        "  a: float[N,300] = Add(x, w)",
        "  weight two: float[] = 2.0",
        "  y: float[N,300] = If(c)",
        "    then_branch {",
        "      p: float[N,300] = Mul(a, two)",
        "      output p: float[N,300]",
        "    }",
        "    else_branch {",
        "      q: float[N,300] = LeakyRelu<alpha=0.1>(a)",
        "      output q: float[N,300]",
        "    }",
        "  output y: float[N,300]",
        "}",
    ]


def test_storage_does_not_show(command, save):
    text = command("show", save(parse(BRANCH, w=(300,)))).out
    other = parse(BRANCH, w=(300,))
    other.graph.initializer.reverse()
    assert command("show", save(other, "b.onnx", save_as_external_data=True)).out == text


def test_without_the_weights_file(command, save, tmp_path):
    text = "g (float[6] x) => (float[2,3] y) { r = Reshape(x, shape) y = Neg(r) }"
    model = parse(text, shape=[2, 3])
    name = save(model, save_as_external_data=True, location="w.bin", size_threshold=0)
    for_git = command("show", name, "--textconv").out
    (tmp_path / "w.bin").unlink()
    assert command("show", name).out == for_git
    assert "weight shape: int64[2] = in w.bin" in for_git


def test_textconv_survives_a_file_that_is_no_model(command, tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "LFS" in command("show", "m.onnx", expect=2).err
    told = command("show", "m.onnx", "--textconv").out
    assert "LFS" in told and "m.onnx" not in told


def test_around(command, save):
    assert command("show", save(CHAIN), "--around", "t5", "--depth", 1).lines == [
        "graph {",
        *(f"  t{i + 1}: float[2] = Neg(t{i})" for i in (3, 4, 5)),
        "}",
    ]
    assert "'t5'" in command("show", save(CHAIN), "--around", "t55", expect=2).err


def test_around_a_weight_that_a_branch_reads(command, save):
    told = command("show", save(parse(BRANCH, w=(300,))), "--around", "two", "--depth", 1).out
    assert "Mul(a, two)" in told and "then_branch" in told
    assert "else_branch" not in told and "Add(" not in told


@pytest.mark.parametrize("name", ["[/bold]\x1b[2Jx", "a\n::error::b", "##[error]c", "::stop::d"])
def test_names_stay_text(command, save, name):
    model = parse("g (float[2] x, float[2] u) => (float[2] y) { a = Identity(x) y = Relu(a) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.input[1].name = model.doc_string = f"{name}2"
    odd, plain = save(model), save("g (float[2] x) => (float[2] y) { y = Neg(x) }", "plain.onnx")
    for arguments, code in [
        (["show", odd], 0),
        (["inspect", odd], 0),
        (["inspect", odd, "--json"], 0),
        (["diff", plain, odd], 1),
        (["check", odd, "--no-runtime"], 0),
        (["check", odd, "--no-runtime", "--format", "json"], 0),
        (["optimize", odd, "--no-verify", "--dry-run", "--diff"], 0),
    ]:
        told = command(*arguments, expect=code)
        assert "\x1b" not in told.out and "##[" not in told.out
        assert not any(line.lstrip().startswith("::") for line in told.lines)
        assert "[/bold]" in told.out or "[/bold]" not in name
    assert json.loads(command("inspect", odd, "--json").out)["inputs"][0]["name"] == name
