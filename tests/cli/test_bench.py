"""`bench`, and the speed-up in the summary. Nothing here depends on how long a run takes."""

import json

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, optimize
from graphopt.cli.summary import print_summary
from graphopt.job.benching import bench_files
from graphopt.measure.stopwatch import Median
from graphopt.options import Options
from graphopt.passes import fit_target, genai
from graphopt.pipeline.stages import all_passes
from graphopt.review.overview import overview
from graphopt.verification.speed import Speed
from tests.harness import graphopt, ops, parse, sketch
from tests.rule_coverage import skippable_rules

BODY = "a = Identity(x) b = MatMul(a, w) y = Pow(b, 2.0)"


def layer(inputs="float[N,S,32] x"):
    return sketch(inputs, BODY, w=(32, 48))


def saved(model, path):
    onnx.save(model, path)
    return path


def test_two_models_are_timed_in_turns(tmp_path):
    a, b = saved(layer(), tmp_path / "a.onnx"), saved(optimize(layer()).model, tmp_path / "b.onnx")
    np.savez(tmp_path / "in.npz", x=np.ones((2, 9, 32)))
    done = graphopt("bench", a, b, "--inputs", tmp_path / "in.npz", "--seconds", 0, "--json")
    facts = json.loads(done.stdout)
    assert (facts["shapes"], facts["made_up_inputs"]) == ({"x": [2, 9, 32]}, False)
    assert facts["speedup_range"][0] <= facts["speedup"] <= facts["speedup_range"][1]
    first, second = facts["models"]
    assert (set(first["operators"]), set(second["operators"])) == (
        {"MatMul", "Pow"},
        {"MatMul", "Mul"},
    )
    assert first["latency"]["p10"] <= first["latency"]["median"] <= first["latency"]["p90"]


def test_one_model_on_made_up_inputs_of_a_given_shape(tmp_path):
    path = saved(layer(), tmp_path / "[red]a.onnx")
    text = graphopt("bench", path, "--input-shape", "x:3,7,32", "--seconds", 0).stdout
    assert "[red]a.onnx" in text and "made-up inputs: x[3, 7, 32]" in text
    assert "load time" in text and "MatMul" in text and "speed-up" not in text


def test_a_model_that_cannot_run_is_named_with_the_cause(tmp_path):
    header = '<ir_version: 10, opset_import: ["" : 18, "vendor" : 1]>'
    model = parse(f"{header} g (float[2] x) => (float[2] y) {{ y = vendor.Magic(x) }}")
    with pytest.raises(GraphoptError, match=r"odd\.onnx: it can't be run: .*Magic"):
        bench_files([saved(model, tmp_path / "odd.onnx")], Options(), 1, 0, print)


@pytest.mark.parametrize(
    ("inputs", "given", "made_up"),
    [
        ("float[N,S,32] x", [], True),
        ("float[2,9,32] x", [], False),
        ("float[N,S,32] x", [{"x": np.ones((2, 9, 32))}], False),
    ],
)
def test_the_report_says_what_was_timed(inputs, given, made_up):
    speed = optimize(layer(inputs), inputs=given).report.to_json()["speed"]
    assert speed["made_up_sizes"] is made_up
    assert made_up or speed["shapes"] == {"x": [2, 9, 32]}
    assert 0 < speed["low"] <= speed["speedup"] <= speed["high"]


@pytest.mark.parametrize(
    ("ratios", "runs", "noise", "warned"),
    [
        ((1.5, 1.4, 1.6), 9, False, False),
        ((1.03, 0.99, 1.1), 9, True, False),
        ((1.08, 1.08, 1.08), 1, True, False),
        ((0.5, 0.4, 0.6), 9, False, True),
    ],
)
def test_the_summary_tells_of_noise_and_of_a_slowdown(capsys, ratios, runs, noise, warned):
    report = optimize(layer(), verify=False).report
    assert report.speed is None
    report.speed = Speed("onnxruntime", *ratios, runs, 0.01, 0.01 / ratios[0], {}, False)
    print_summary(report)
    out, err = capsys.readouterr()
    assert f"speed-up {ratios[0]:.2f}x" in out
    assert ("within the noise" in out, "runs slower" in err) == (noise, warned)
    assert ("ran only once" in out) == (runs == 1)


def test_the_range_of_a_median_narrows_with_more_samples():
    assert Median.of(range(6)) == (2.5, 0, 5)
    assert Median.of(range(100)) == (49.5, 40, 59)


def test_skip_takes_a_rule():
    assert ops(optimize(layer(), skip="multiply_out_power", verify=False).model) == [
        "MatMul",
        "Pow",
    ]
    with pytest.raises(GraphoptError, match="rules such as multiply_out_power"):
        optimize(layer(), skip="multiply_power")


def test_every_rule_can_be_skipped():
    listed = {name for each in all_passes() for name in each.rules}
    assert set(skippable_rules()) <= {*listed, *fit_target.RULE_NAMES, *genai.RULE_NAMES}


def test_inspect_counts_multiply_adds():
    body = """a = Conv<group=2, strides=[2,2]>(x, k) t = ConvTranspose(a, u)
        f = Flatten(a) y = Gemm<transB=1>(f, w)"""
    model = sketch("float[N,4,9,9] x", body, "y, t", k=(6, 2, 3, 3), u=(6, 5, 2, 2), w=(10, 96))
    assert overview(model)["multiply_adds"] == {
        "total": 96 * 18 + 96 * 20 + 960,
        "operators": {"ConvTranspose": 96 * 20, "Conv": 96 * 18, "Gemm": 960},
        "assumed_shapes": {"x": [1, 4, 9, 9]},
    }
