"""Writes conditional.onnx: a small classifier with four Ifs, of which one is needed."""

from pathlib import Path

import numpy as np
import onnx

TEXT = """<ir_version: 8, opset_import: ["" : 18]>
conditional (float[N,8,T] frames, bool centered, int64 rate) => (float[N,4] scores)
<int64[1] one = {1}, int64[1] last = {-1}, int64 two = {2}, int64 wide_band = {16000},
 float half = {0.5}> {
  steps = Shape<start = 2>(frames)
  single = Equal(steps, one)
  x = If(single) <then_branch = squeeze () => (float[N,8] a) { a = Squeeze(frames, last) },
                  else_branch = keep () => (float[N,8,T] b) { b = Identity(frames) }>
  sizes = Shape(x)
  rank = Size(sizes)
  is_matrix = Equal(rank, two)
  columns = If(is_matrix) <then_branch = flip () => (c) { c = Transpose<perm = [1, 0]>(x) },
                           else_branch = leave () => (d) { d = Identity(x) }>
  rows = Transpose<perm = [1, 0]>(columns)
  features = If(centered) <then_branch = as_is () => (float[N,8] e) { e = Identity(rows) },
                           else_branch = center () => (float[N,8] f) { f = Sub(rows, half) }>
  is_wide = Equal(rate, wide_band)
  scores = If(is_wide) <
    then_branch = wide () => (float[N,4] j) {
      g = Tanh(features)  h = MatMul(g, wide_weight)  i = Relu(h)  j = Softmax(i) },
    else_branch = narrow () => (float[N,4] n) {
      k = Tanh(features)  l = MatMul(k, narrow_weight)  m = Relu(l)  n = Softmax(m) }>
}"""

model, rng = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
for name in ("wide_weight", "narrow_weight"):
    weight = rng.normal(size=(8, 4)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
onnx.save(model, Path(__file__).with_name("conditional.onnx"))
