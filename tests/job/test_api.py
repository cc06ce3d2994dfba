import itertools
import json
import os
from pathlib import Path

import onnx
import pytest
from onnx import helper

import graphopt
from tests import harness
from tests.harness import assert_equivalent, ops, sketch

MODEL = sketch("float[N,3] x", "a = Identity(x) b = Neg(a) c = Sigmoid(b) y = Mul(c, 1.0)")
SAMPLES = sorted((Path(__file__).parents[2] / "sample_models").glob("*.onnx"))
PLUGIN = """
from graphopt import rule

@rule("Sigmoid")
def mirror_sigmoid(node, build):
    negation = node.inputs[0].made_by("Neg")
    if negation is None:
        return None
    return build.Sub(build.constant({one}, node.output.dtype), build.Sigmoid(negation.inputs[0]))
"""


def test_the_argument_is_left_alone():
    before = MODEL.SerializeToString()
    result = graphopt.optimize(MODEL, skip="fuse")
    assert MODEL.SerializeToString() == before
    assert (ops(result.model), result.report.verification.status) == (
        ["Neg", "Sigmoid"],
        "verified",
    )


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [(b"bytes", {}, "give a path"), ("none.onnx", {}, "none.onnx"), (MODEL, {"opst": 1}, "opst")],
)
def test_bad_arguments(model, options, cause):
    with pytest.raises(graphopt.GraphoptError, match=cause):
        graphopt.optimize(model, **options)


def test_every_public_name_can_be_imported():
    assert all(getattr(graphopt, name).__name__ == name for name in graphopt.__all__)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_each_sample_is_improved_verified_and_final(sample):
    first = graphopt.optimize(sample, require_verified=True)
    assert first.report.passes and not first.report.rolled_back
    assert graphopt.optimize(first.model, verify=False).model == first.model


def test_the_bytes_do_not_depend_on_the_process(tmp_path):
    for seed in "12":
        flags = "--no-verify", "--out-dir", tmp_path / seed
        harness.graphopt("optimize", *SAMPLES, *flags, env=os.environ | {"PYTHONHASHSEED": seed})
    for name in (sample.name for sample in SAMPLES):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_no_graph_is_too_deep():
    names = ["x", *(f"v{index}" for index in range(5000)), "y"]
    model = harness.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    del model.graph.node[:]
    links = [helper.make_node("Cos", [a], [b]) for a, b in itertools.pairwise(names)]
    model.graph.node.extend(reversed(links))
    assert graphopt.optimize(model, verify=False).report.after.nodes == 5001


@pytest.fixture
def with_plugin(save, tmp_path):
    """Optimizes with a package installed whose rule is right if `one` is 1."""

    def optimize(one):
        (tmp_path / "mirror.py").write_text(PLUGIN.format(one=one))
        info = tmp_path / "mirror-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: mirror\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[graphopt.passes]\nmirror = mirror\n")
        told = harness.graphopt("optimize", save(MODEL), "--report", "r.json", cwd=tmp_path)
        result = onnx.load(tmp_path / "model.opt.onnx")
        assert_equivalent(MODEL, result)
        return ops(result), json.loads((tmp_path / "r.json").read_text()), told.stderr

    return optimize


def test_a_package_adds_a_rule(with_plugin):
    left, report, _ = with_plugin(1)
    assert (left, report["passes"]["mirror"]) == (["Sigmoid", "Sub"], {"mirror_sigmoid": 1})


def test_a_wrong_rule_is_caught_named_and_rolled_back(with_plugin):
    left, report, warning = with_plugin(1.01)
    assert (left, report["verification"]["status"]) == (["Neg", "Sigmoid"], "verified")
    assert [each["rule"] for each in report["rolled_back"]] == ["mirror_sigmoid"]
    assert "rolled back the rule mirror_sigmoid" in warning
