"""`--target`, in each command that takes it."""

import json
import sys
from pathlib import Path

import pytest

import graphopt
from graphopt.ir.rules import rule
from graphopt.passes import simplify
from tests.harness import ort, parse, sketch

PLAIN = "g (float[2,3,4] x) => (float[2,3,4] y) { a = Neg(x) b = Neg(a) y = Relu(b) }"
DETERMINANT = "g (float[2,3,3] x) => (float[2] y) { a = Neg(x) b = Neg(a) [det] y = Det(b) }"


@pytest.mark.parametrize("name", ["optimize", "check", "bench"])
@pytest.mark.parametrize(
    ("target", "hint"),
    [
        ("openvno", "did you mean openvino?"),
        ("onnxruntime:1.99", "the nearest are onnxruntime:1.32, onnxruntime:1.31"),
        ("onnxruntime:", "the versions go from 1.12 to 1.32"),
        ("opencv:4", "opencv takes no version"),
    ],
)
def test_an_unknown_target_is_refused_with_the_nearest(command, save, name, target, hint):
    said = command(name, save(PLAIN), "--target", target, expect=2).err
    assert hint in " ".join(said.split())
    assert not Path("model.opt.onnx").exists()


@pytest.mark.parametrize("target", ["openvino", "opencv"])
def test_the_result_is_verified_and_timed_in_the_target(target):
    report = graphopt.optimize(parse(PLAIN), target=target, require_verified=True).report
    assert report.verification.runtime == f"onnxruntime and {target}"
    assert report.speed.runtime == target


def test_another_version_is_told_of():
    verdict = graphopt.optimize(parse(PLAIN), target="onnxruntime:1.17").report.verification
    assert verdict.status == "verified" and verdict.notes[-1].endswith("the target is 1.17")


def test_a_runtime_that_is_not_installed_is_told_of(command, save, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    model, advice = save(PLAIN), "pip install 'graphopt[openvino]'"
    verdict = graphopt.optimize(model, target="openvino").report.verification
    assert verdict.runtime == "onnxruntime" and advice in verdict.notes[-1]
    (finding,) = graphopt.check(model, target="openvino")
    assert finding.code == "not-loaded" and advice in finding.message
    for arguments in (["bench"], ["optimize", "--tune"]):
        said = command(*arguments, model, "--target", "openvino", expect=2).err
        assert advice in " ".join(said.split())


def test_no_rule_is_blamed_where_the_original_fails_too():
    report = graphopt.optimize(parse(DETERMINANT), target="openvino").report
    assert report.verification.status == "unverified"
    assert "the result fails" in report.verification.reason and not report.rolled_back
    assert report.warnings == ["openvino 2026.5 has no Det, which is at 'det'"]


def test_an_edit_that_only_the_target_refuses_is_rolled_back(monkeypatch):
    @rule("Relu")
    def through_an_optional(node, build):
        (x,) = node.inputs
        return None if x.producer else build.Relu(build.OptionalGetElement(build.Optional(x)))

    monkeypatch.setattr(simplify, "RULES", [through_an_optional])
    report = graphopt.optimize(sketch("float[2,3] x", "y = Relu(x)"), target="openvino").report
    assert report.verification.status == "verified"
    assert [undone.rule for undone in report.rolled_back] == ["through_an_optional"]


def test_check_names_the_nodes_and_reads_the_setting(command, save):
    model = save(DETERMINANT)
    command("check", model, "--no-runtime")
    Path("pyproject.toml").write_text('[tool.graphopt]\ntarget = "openvino"')
    (finding,) = json.loads(command("check", model, "--format", "json", expect=1).out)
    assert (finding["code"], finding["subject"]) == ("unsupported", "det")
    said = command("check", model, "--target", "onnxruntime:1.17", expect=1).out
    assert "loads no IR version above 9, and the model has 10" in said


@pytest.mark.parametrize("target", ["openvino", "opencv"])
def test_check_also_loads_the_model_there(target):
    header = '<ir_version: 8, opset_import: ["" : 17, "my" : 1]>'
    model = parse(header + "g (float[2] x) => (float[2] y) { y = my.Own(x) }")
    (finding,) = graphopt.check(model, target=target)
    assert finding.code == "load-failure" and finding.message.startswith(f"{target} can't load")


def test_bench_runs_in_the_target(command, save):
    model = save("g (float[64,64] x) => (float[64,64] y) { y = MatMul(x, x) }")
    facts = json.loads(command("bench", model, "--target=openvino", "--seconds=0", "--json").out)
    assert facts["runtime"] == "openvino" and facts["models"][0]["operators"]


def test_onnxruntime_alone_is_the_installed_version(monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.22.1")
    result = graphopt.optimize(parse(PLAIN, 23), target="onnxruntime", verify=False).model
    assert result.opset_import[0].version == 22


def test_an_opset_that_the_target_lacks_is_refused(command, save):
    flags = "--target", "onnxruntime:1.17", "--opset", "21"
    assert "loads no opset above 20" in command("optimize", save(PLAIN), *flags, expect=2).err
    assert not Path("model.opt.onnx").exists()


def test_the_opset_is_lowered_for_the_quantizer_of_1_23():
    model = sketch("float[4] x", "y = QuantizeLinear(x, 0.5)", "y", 24)
    result = graphopt.optimize(model, target="onnxruntime:1.23").model
    assert result.opset_import[0].version == 22
