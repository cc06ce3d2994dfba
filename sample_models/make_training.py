"""Writes training.onnx: a convolution whose HWIO kernel is trained with Momentum."""

from pathlib import Path

import numpy as np
import onnx

INFERENCE = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.preview.training" : 1]>
convolution (float[N,2,6,6] x) => (float[N,4,4,4] y) {
  filter = Transpose<perm = [3, 2, 0, 1]>(kernel)
  y = Conv(x, filter)
}"""
ALGORITHM = """step (float[N,4,4,4] target)
  => (float loss, float[3,3,2,4] kernel_new, float[3,3,2,4] velocity_new, int64 count_new)
<int64 count = {0}, int64 one = {1}, float rate = {0.001}> {
  error = Sub(y, target)
  loss = ReduceSumSquare<keepdims = 0>(error)
  x_by_channel = Transpose<perm = [1, 0, 2, 3]>(x)
  error_by_channel = Transpose<perm = [1, 0, 2, 3]>(error)
  correlation = Conv(x_by_channel, error_by_channel)
  gradient = Transpose<perm = [2, 3, 0, 1]>(correlation)
  kernel_new, velocity_new = ai.onnx.preview.training.Momentum
    <alpha = 0.9, beta = 1.0, mode = "standard", norm_coefficient = 0.0>
    (rate, count, kernel, gradient, velocity)
  count_new = Add(count, one)
}"""


def main():
    model, algorithm = onnx.parser.parse_model(INFERENCE), onnx.parser.parse_graph(ALGORITHM)
    kernel = np.random.default_rng(0).normal(0, 0.2, (3, 3, 2, 4)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    algorithm.initializer.append(onnx.numpy_helper.from_array(np.zeros_like(kernel), "velocity"))
    info = model.training_info.add(algorithm=algorithm)
    for name in ("kernel", "velocity", "count"):
        info.update_binding.add(key=name, value=f"{name}_new")
    onnx.save(model, Path(__file__).with_name("training.onnx"))


if __name__ == "__main__":
    main()
