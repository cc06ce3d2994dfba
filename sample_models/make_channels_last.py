"""Writes channels_last.onnx: a small network as a converter from TensorFlow spells it."""

from pathlib import Path

import numpy as np
import onnx

GRAPH = """<ir_version: 8, opset_import: ["" : 18]>
channels_last (float[N,16,16,3] image) => (float[N,16,16,4] mask)
<int64[2] area = {1, 2}> {
  first_in = Transpose<perm = [0, 3, 1, 2]>(image)
  first_filter = Transpose<perm = [3, 2, 0, 1]>(first_kernel)
  first_out = Conv<pads = [1, 1, 1, 1]>(first_in, first_filter)
  first = Transpose<perm = [0, 2, 3, 1]>(first_out)
  features = PRelu(first, slope)
  mean = ReduceMean(features, area)
  gate = Sigmoid(mean)
  gated = Mul(features, gate)
  both = Concat<axis = 3>(features, gated)
  second_in = Transpose<perm = [0, 3, 1, 2]>(both)
  second_filter = Transpose<perm = [3, 2, 0, 1]>(second_kernel)
  second_out = Conv<pads = [1, 1, 1, 1]>(second_in, second_filter)
  second = Transpose<perm = [0, 2, 3, 1]>(second_out)
  mask = Sigmoid(second)
}"""
WEIGHTS = {"first_kernel": (3, 3, 3, 8), "slope": (8,), "second_kernel": (3, 3, 16, 4)}


def main():
    model, rng = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weight = rng.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, Path(__file__).with_name("channels_last.onnx"))


if __name__ == "__main__":
    main()
