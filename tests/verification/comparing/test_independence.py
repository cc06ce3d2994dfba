"""A range that spans rows or tokens is planted in the quantizer, and verification finds it."""

from dataclasses import replace

import numpy as np
import pytest

from graphopt import GraphoptError, optimize
from graphopt.precision.forms import Scheme
from graphopt.precision.spellings import products
from graphopt.runtimes import Openable, OrtSession
from graphopt.verification.comparing.independence import require_independence
from graphopt.verification.task import Mismatch
from tests.harness import sketch
from tests.precision.calibrating import normal

W, TABLE = normal(16, 16), normal(50, 16) * np.geomspace(1, 9, 50, dtype="f")[:, None]
PRODUCT = "y = MatMul(h, w)"
TIED = "q, s, z = DynamicQuantizeLinear(h) d = DequantizeLinear(q, s, z) y = MatMul(d, w)"
BY_ROW = (
    "a = Abs(h) m = ReduceMax<axes=[-1]>(a) n = Div(h, m) k = Mul(n, 99.0) r = Round(k) "
    "u = Mul(r, m) d = Div(u, 99.0) y = MatMul(d, w)"
)


def compared(given, first, last, feed, weight=W):
    models = [
        sketch(given, f"{first} {each}", opset=17, w=weight, table=TABLE)
        for each in (PRODUCT, last)
    ]
    exact, rounded = (OrtSession(Openable(each.SerializeToString(), None)) for each in models)
    return require_independence(lambda: exact, rounded, models[1].graph, [{"x": feed}], 10)


INDEPENDENT = pytest.mark.parametrize(
    ("given", "first", "feed"),
    [
        ("float[4,16] x", "h = Relu(x)", normal(4, 16)),
        ("float[N,16] x", "h = Relu(x)", normal(1, 16)),
        ("float[1,S,16] x", "h = CumSum(x, 1)", normal(1, 6, 16)),
        ("int64[1,8] x", "h = Gather(table, x)", np.array([[1, 2, 3, 4, 5, 6, 7, 49]])),
    ],
    ids=["a fixed batch", "an open batch of one", "earlier frames", "earlier tokens"],
)


@INDEPENDENT
def test_a_shared_range_is_a_mismatch(given, first, feed):
    with pytest.raises(Mismatch, match="ties rows or tokens together"):
        compared(given, first, TIED, feed)


@INDEPENDENT
def test_a_range_for_each_row_passes(given, first, feed):
    assert compared(given, first, BY_ROW, feed)


def test_rows_that_are_tied_in_float_may_stay_so():
    first = "c = ReduceMean<axes=[0]>(x) h = Sub(x, c)"
    assert not compared("float[N,16] x", first, TIED, normal(4, 16))


def test_the_features_of_one_row_may_share_a_range():
    assert not compared("float[1,16] x", "h = Neg(x)", TIED, normal(1, 16), np.eye(16, dtype="f"))


def test_a_run_with_a_freed_batch(monkeypatch):
    model, spell = (
        sketch("float[1,512] x", "y = MatMul(x, w)", w=normal(512, 1024)),
        products._input,
    )
    options = {"dtype": "int8", "input_shapes": {"x": ["N", 512]}}
    assert "independent in float" in str(optimize(model, **options).report.verification)

    def for_all_rows(build, x, form, *rest):
        return spell(build, x, replace(form, scheme=Scheme.DYNAMIC), *rest)

    monkeypatch.setattr(products, "_input", for_all_rows)
    with pytest.raises(GraphoptError, match="ties rows or tokens together"):
        optimize(model, **options)
