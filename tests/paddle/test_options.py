"""Options work on a Paddle program as on ONNX, and quantized programs reach integer kernels."""

import numpy as np
import onnx
import pytest

import graphopt
from tests.harness import optimized, ort, run
from tests.paddle.recorded import assert_computes_as_paddle, find_case, runs

ENCODER = "evaluated(nn.TransformerEncoderLayer("


@pytest.mark.parametrize("case", [ENCODER, "evaluated(nn.RNN(", "appended()", "convolutions("])
def test_opset_13(case, folder_of):
    source = folder_of(find_case(2, case))
    model = optimized(source, opset=13)
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 13)]
    assert_computes_as_paddle(model, runs(source))


def test_a_target(folder_of):
    source = folder_of(find_case(3, ENCODER))
    result = graphopt.optimize(source, target="onnxruntime", require_verified=True)
    assert_computes_as_paddle(result.model, runs(source))


@pytest.mark.parametrize(
    ("dtype", "stored"), [("fp16", onnx.TensorProto.FLOAT16), ("int8", onnx.TensorProto.INT8)]
)
def test_narrow_types(dtype, stored, folder_of):
    source = folder_of(find_case(3, "F.linear(x(-8, 64)"))
    feeds, outputs, _ = next(runs(source))
    model = graphopt.optimize(source, dtype=dtype, inputs=[feeds]).model
    assert stored in {weight.data_type for weight in model.graph.initializer}
    (result,) = run(model, feeds).values()
    np.testing.assert_allclose(result, outputs["0"], atol=abs(outputs["0"]).max() / 20)


@pytest.mark.parametrize(
    "case",
    [
        "convolutions(x(-1, 4, 3, 3), False, frozen=True",
        "convolutions(x(-1, 4, 3, 3), True, frozen=False",
        "convolutions(x(-1, 4, 3, 3), False, True",
        "early_convolution(",
        "dense(",
        "frozen_product(",
    ],
)
def test_quantized_layers_run_in_integer_kernels(case, folder_of, tmp_path):
    source, options = folder_of(find_case(2, case)), ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "deployed.onnx")
    deployed = ort.InferenceSession(optimized(source).SerializeToString(), options)
    kernels = {node.op_type for node in onnx.load(tmp_path / "deployed.onnx").graph.node}
    assert kernels & {"QLinearConv", "MatMulIntegerToFloat", "MatMulInteger"}
    assert not kernels & {"Conv", "FusedConv", "MatMul", "Gemm"}
    feeds, outputs, _ = next(runs(source))
    # The runtime rounds a bias, which can move a result by one level.
    np.testing.assert_allclose(*run(deployed, feeds).values(), outputs["0"], atol=9.1 / 127)
