"""The check that the tests of `--opset` share."""

import onnx

from tests.harness import assert_equivalent, optimized


def converted(model, target, feeds=(), passes=()):
    result = optimized(model, opset=target, passes=passes)
    assert result.opset_import[0].version == target
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(model, result, feeds)
    return result
