"""Changes of the interface are verified, and work together with the other options."""

from importlib.metadata import files

import numpy as np
import onnx
import pytest

import graphopt
from graphopt import GraphoptError
from graphopt.job.destinations import Destinations, Task
from graphopt.job.parallel import run_task
from graphopt.job.verifying import subject_of, verifier_for
from graphopt.options import Options
from tests.harness import ops, optimized, parse, sketch

RAW = {"input_types": {"x": np.uint8}, "input_means": {"x": [9, 8, 7]}, "input_stds": {"x": 64}}
CUSTOM = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>
g (float[N,4] x) => (float[N,4] y) {
  same = Identity(x) low, high = ai.onnx.contrib.NegPos(same) y = Add(high, low)
}"""


def net(batch="N"):
    body = "a = Conv(x, W) maps = Relu(a) flat = Reshape(maps, [-1, 64]) y = MatMul(flat, D)"
    return sketch(f"float[{batch},3,4,4] x", body, W=(4, 3, 1, 1), D=(64, 64))


def sets(count):
    return [{"x": np.random.default_rng(n).uniform(0, 3, (1, 3, 4, 4))} for n in range(count)]


def verdict(original, candidate, **options):
    with verifier_for(original, Options(**options)) as verifier:
        return verifier.check(subject_of(candidate))


def test_all_at_once_with_quantization():
    result = graphopt.optimize(
        net(1),
        input_shapes={"x": ["N", 3, 4, 4]},
        input_layouts={"x": ("NCHW", "NHWC")},
        rename={"x": "pixels", "y": "maps"},
        dtype="int8",
        keep="cosine:0.9",
        keep_output="y",
        inputs=sets(4),
        require_verified=True,
        **RAW,
    )
    assert result.model.graph.input[0].name == "pixels"
    assert "batches of 2 and 3 agree" in " ".join(result.report.verification.notes)
    assert result.report.speed is not None


def test_real_inputs_reach_a_cut_through_the_original():
    options = {"start_at": "maps", "rename": {"maps": "x"}, "inputs": sets(2)}
    result = graphopt.optimize(net(), dtype="int8", require_verified=True, **options)
    assert "Conv" not in ops(result.model)
    assert result.report.after.operators != {"Reshape": 1, "MatMul": 1}


@pytest.mark.parametrize(
    ("asked", "made"),
    [
        (RAW, RAW | {"input_means": {"x": [7, 8, 9]}}),
        ({"start_at": ["a"], "rename": {"a": "maps"}}, {"start_at": ["maps"]}),
    ],
)
def test_a_wrong_operation_fails_verification(asked, made):
    assert verdict(net(), optimized(net(), **made), **asked).status == "failed"


def test_rows_that_mix_fail_verification():
    body = "m = ReduceMean(x) y = Sub(x, m)"
    fixed, mixing = sketch("float[1,6] x", body), sketch("float[N,6] x", body)
    found = verdict(fixed, mixing, input_shapes={"x": ["N", 6]})
    assert found.status == "failed" and "a batch of 2" in found.reason


def test_a_freed_length_is_tried_at_another_size():
    fixed = sketch("float[1,6] x", "y = Neg(x)")
    cropping = sketch("float[1,L] x", "a = Slice(x, [0], [6], [1]) y = Neg(a)")
    assert verdict(fixed, cropping, input_shapes={"x": [1, "L"]}).status == "failed"
    graphopt.optimize(fixed, input_shapes={"x": ["N", "L"]}, require_verified=True)


def test_weights_move_out_and_in(tmp_path):
    model, path = optimized(net()), tmp_path / "net.onnx"
    dense = next(tensor for tensor in model.graph.initializer if tensor.name == "D")
    dense.float_data.extend(onnx.numpy_helper.to_array(dense).ravel())
    dense.ClearField("raw_data")
    onnx.save(model, path)
    for apart in (True, False):
        run_task(Task(path, path), Options(external_data=apart, verify=False))
        assert (path.stat().st_size < 4096) == apart
    graphopt.optimize(path, external_data=True, verify=False).save(tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx.data").stat().st_size == 64 * 64 * 4
    as_text = Task(path, tmp_path / "net.onnxtxt")
    assert "text format" in str(run_task(as_text, Options(external_data=True, verify=False)))


def test_custom_operators_run_only_when_their_library_is_named():
    installed = files("onnxruntime-extensions")
    library = next(each.locate() for each in installed if each.suffix in (".so", ".pyd"))
    result = graphopt.optimize(parse(CUSTOM), custom_ops=library, require_verified=True)
    assert ops(result.model) == ["NegPos", "Add"]
    assert not graphopt.check(result.model, custom_ops=library)
    assert [finding.code for finding in graphopt.check(result.model)] == ["load-failure"]


def test_a_bad_library_is_named_and_not_overwritten(tmp_path):
    library = tmp_path / "notes.so"
    library.write_text("no library")
    with pytest.raises(GraphoptError, match=r"notes\.so: onnxruntime can't load it"):
        graphopt.verify(net(), net(), custom_ops=[library])
    with pytest.raises(GraphoptError, match="reads as --custom-ops"):
        Destinations(output=str(library)).plan([tmp_path / "a.onnx"], Options(custom_ops=[library]))
