import numpy as np
import pytest

from graphopt import optimize
from graphopt.ir.to_proto import model_to_proto
from graphopt.precision.guards import drop_nan_guard
from graphopt.targets.onnxruntime import ONNXRUNTIME
from tests.harness import loaded, ops, run, sketch

OPERANDS = "float[B,2,5,64] q, float[B,2,5,64] k, float[B,2,5,64] v, float[B,1,5,5] mask"


def test_a_quantized_attention_has_no_guard_and_still_gives_zeros_for_a_masked_row():
    body = """t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) m = Add(s, mask)
        p = Softmax<axis=-1>(m) nan = IsNaN(p) safe = Where(nan, 0.0, p) a = MatMul(safe, v)
        y = MatMul(a, w)"""
    model, rng = sketch(OPERANDS, body, w=(64, 256)), np.random.default_rng(0)
    assert "IsNaN" in ops(optimize(model, target="onnxruntime", verify=False).model)
    result = optimize(model, target="onnxruntime", dtype="int8", verify=False).model
    assert "Attention" in ops(result) and "IsNaN" not in ops(result)
    feeds = {name: rng.standard_normal((1, 2, 5, 64), np.float32) for name in "qkv"}
    feeds["mask"] = np.zeros((1, 1, 5, 5), np.float32)
    feeds["mask"][:, :, 0] = -np.inf
    want, got = (run(each, feeds)["y"] for each in (model, result))
    assert not got[:, :, 0].any()
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("old", "new", "keywords"),
    [
        ("Where(nan, zeros", "Where(nan, q", {"target": ONNXRUNTIME}),
        ("IsNaN(a)", "IsNaN(q)", {"target": ONNXRUNTIME}),
        ("Attention(q, k, v, mask)", "Add(q, v)", {"target": ONNXRUNTIME}),
        ("", "", {}),
    ],
    ids=["another fill", "another test", "no attention", "a runtime that may give NaN"],
)
def test_near_misses(old, new, keywords):
    body = """a = Attention(q, k, v, mask) total = ReduceSum(v, [2]) zeros = Sub(total, total)
        nan = IsNaN(a) y = Where(nan, zeros, a)"""
    rewriter, _ = loaded(sketch(OPERANDS, body.replace(old, new), opset=23), **keywords)
    rewriter.apply([drop_nan_guard])
    assert "Where" in ops(model_to_proto(rewriter.model))
