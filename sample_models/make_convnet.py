"""Writes convnet.onnx: a mobile image classifier, with BatchNorm and hard-swish spelled out."""

from pathlib import Path

import numpy as np
import onnx

# The name, the shape of the weight, and the attributes of each convolution.
CONVOLUTIONS = [
    ("stem", (16, 3, 3, 3), "<strides = [2, 2], pads = [1, 1, 1, 1]>"),
    ("expand", (32, 16, 1, 1), ""),
    ("depthwise", (32, 1, 3, 3), "<group = 32, strides = [2, 2], pads = [1, 1, 1, 1]>"),
    ("project", (24, 32, 1, 1), ""),
]
BLOCK = """
  {n}_conv = Conv{attributes}({x}, {n}_weight)
  {n}_norm = BatchNormalization({n}_conv, {n}_gain, {n}_bias, {n}_mean, {n}_variance)
  {n}_shifted = Add({n}_norm, three)
  {n}_clipped = Clip({n}_shifted, zero, six)
  {n}_gated = Mul({n}_norm, {n}_clipped)
  {n} = Div({n}_gated, six)"""
TEXT = """<ir_version: 7, opset_import: ["" : 14]>
convnet (float[N,3,H,W] image) => (float[N,10] scores)
<float zero = {{0}}, float three = {{3}}, float six = {{6}}, int64[1] first = {{0}},
 int64[1] channels = {{24}}> {{ {blocks}
  pooled = GlobalAveragePool({x})
  sizes = Shape(pooled)
  batch = Gather(sizes, first)
  flat_shape = Concat<axis = 0>(batch, channels)
  features = Reshape(pooled, flat_shape)
  dropped = Dropout(features)
  product = MatMul(dropped, head_weight)
  logits = Add(product, head_bias)
  scores = Softmax(logits)
}}"""

rng, blocks, x = np.random.default_rng(0), "", "image"
weights = {"head_weight": rng.normal(0, 0.3, (24, 10)), "head_bias": rng.normal(0, 0.1, 10)}
for name, shape, attributes in CONVOLUTIONS:
    blocks += BLOCK.format(n=name, x=x, attributes=attributes)
    weights[f"{name}_weight"] = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
    weights |= {f"{name}_{part}": rng.normal(0, 0.2, shape[0]) for part in ("bias", "mean")}
    weights |= {f"{name}_{part}": rng.uniform(0.5, 1.5, shape[0]) for part in ("gain", "variance")}
    x = name

model = onnx.parser.parse_model(TEXT.format(blocks=blocks, x=x))
for name, array in weights.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
onnx.save(model, Path(__file__).with_name("convnet.onnx"))
