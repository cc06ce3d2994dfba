- id: graphopt-check
  name: graphopt check
  description: Stop models that are invalid, hold NaN, or break a budget.
  entry: graphopt check
  language: python
  files: (?i)\.(onnx|onnxtxt)$

- id: graphopt-optimize
  name: graphopt optimize
  description: Optimize models in place, only when verified, and fail if one changed.
  entry: graphopt optimize --in-place --require-verified --fail-on-change
  language: python
  files: (?i)\.(onnx|onnxtxt)$
  require_serial: true
