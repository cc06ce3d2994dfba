"""What is proved to go row by row does: a change to one row of `x` reaches no other row of `y`."""

import numpy as np
import pytest

from graphopt.analysis.rows import follow_rows
from tests.harness import loaded, run, sketch

SIZES = (2, 3, 4, 5)
WEIGHTS = {
    "G": (5,), "W": (5, 6), "K": (6, 3, 1, 3), "C": np.ones(3, "f"), "T": (2, 3, 4, 5),
    "Q": np.full(3, 0.01, "f"), "Z": np.zeros(3, "i1"),
}  # fmt: skip

# A graph, and for each axis of `x` the axis of `y` that has its rows.
GRAPHS = [
    ("y = Add(x, G)", "012-"),
    ("y = Add(x, T)", "----"),
    ("y = MatMul(x, W)", "012-"),
    ("y = MatMul(x, G)", "012-"),
    ("t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(x, t)", "01--"),
    ('y = Einsum<equation = "abcd,de->cae">(x, W)', "1-0-"),
    ("y = Conv(x, K)", "0-2-"),
    ("y = MaxPool<kernel_shape = [2, 2]>(x)", "0---"),
    ("y = BatchNormalization(x, C, C, C, C)", "0-23"),
    ("y = LayerNormalization(x, G)", "012-"),
    ("y = Softmax<axis = 1>(x)", "0-23"),
    ("y = ReduceSum<keepdims = 0>(x, [1])", "0-12"),
    ("m = ReduceMean(x) y = Sub(x, m)", "----"),
    ("y = ArgMax<axis = 2, keepdims = 0>(x)", "01-2"),
    ("v, y = TopK(x, [2])", "012-"),
    ("y = CumSum(x, 1)", "0-23"),
    ("y = Trilu(x)", "01--"),
    ("y = Pad(x, [0, 1, 0, 0, 0, 0, 0, 0])", "0-23"),
    ("y = Pad(x, [0, 1, 0, 0, 0, -1, 0, 0])", "----"),
    ("y = Tile(x, [1, 1, 2, 1])", "01-3"),
    ("y = Slice(x, [1], [3], [2])", "01-3"),
    ("y = Gather<axis = 1>(x, 0)", "0-12"),
    ("y = Concat<axis = 1>(x, x)", "0-23"),
    ("y = Concat<axis = 1>(x, T)", "----"),
    ("y = Flatten<axis = 1>(x)", "0---"),
    ("y = QuantizeLinear(x, Q, Z)", "0-23"),
    ("s = Shape(x) a = Neg(x) y = Reshape(a, s)", "0123"),
    ("s = Shape(x) c = ConstantOfShape(s) y = Add(x, c)", "0123"),
    ("s = Shape(x) n = ReduceSum(s) f = Cast<to = 1>(n) y = Mul(x, f)", "----"),
]


@pytest.mark.parametrize(("body", "wanted"), GRAPHS)
@pytest.mark.parametrize("axis", range(4))
def test_rows_are_followed(body, wanted, axis):
    weights = {name: weight for name, weight in WEIGHTS.items() if name in body}
    model = sketch("float[2,3,4,5] x", body, **weights)
    model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "N"
    rewriter, values = loaded(model)
    found = follow_rows(rewriter.model.graph, {values["x"]: axis}, rewriter.model.opset)
    assert str(found.get(values["y"], "-")) == wanted[axis]
    if values["y"] in found:
        x = np.random.default_rng(0).normal(size=SIZES).astype("f")
        changed = x.copy()
        changed.swapaxes(0, axis)[0] *= -2
        before, after = (run(model, {"x": each})["y"] for each in (x, changed))
        rows = (before != after).swapaxes(0, found[values["y"]]).reshape(SIZES[axis], -1)
        assert rows.any(axis=1).nonzero()[0].tolist() == [0]
