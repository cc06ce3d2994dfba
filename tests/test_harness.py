"""The tools of the tests can fail."""

import pytest

from graphopt.ir.log import Log
from graphopt.ir.tensor import Tensor
from graphopt.passes import Pass
from graphopt.pipeline import running
from tests.harness import as_text, check_case, optimized, sketch

X = "float[N,4] x"


def test_a_graph_as_text():
    body = """e = Exp(x) dead = Neg(x) m = Mul(e, 0.5) g = Gemm<transB=1>(e, w) s = Add(m, g)
        y, rest = Split<axis=1>(s, [1, 3])"""
    assert as_text(sketch(X, body, w=(4, 4))).splitlines() == [
        "t1 = Exp(x)",
        "y, t2 = Split<axis=1>(Add(Mul(t1, 0.5), Gemm<transB=1>(t1, float[4,4])), [1, 3])",
        "t3 = Neg(x)",
    ]


def test_text_shows_which_graph_computes_a_value():
    body = """e = Exp(x) y = If(c) <then_branch = a () => (float[N,4] p) { p = Neg(e) },
        else_branch = b () => (float[N,4] q) { r = Cos(x) q = Abs(r) }>"""
    assert as_text(sketch(X + ", bool c", body)).splitlines() == [
        "t1 = Exp(x)",
        "y = If<else_branch={Abs(Cos(x))}, then_branch={Neg(t1)}>(c)",
    ]


def test_the_right_operators_with_the_wrong_wiring_fail():
    body = "a = Neg(x) b = Neg(a) y = Sub(2.0, b)"
    check_case(X, body, "y = Sub(2.0, x)")
    with pytest.raises(AssertionError, match=r"y = Sub\(2.0, x\)"):
        check_case(X, body, "y = Sub(x, 2.0)")


@pytest.mark.parametrize(
    "edit",
    [
        lambda model, node: node.attrs.update(alpha=2.0),
        lambda model, node: node.connect(node.inputs[::-1]),
        lambda model, node: node.inputs[1].hold(Tensor.of(node.inputs[1].array * 2)),
        lambda model, node: setattr(node.output, "name", "z"),
        lambda model, node: setattr(model.header.opset_import[0], "version", 21),
        lambda model, node: model.graph.inputs[0].declared.type.tensor_type.ClearField("shape"),
    ],
    ids=["attribute", "edge", "weight", "name", "opset", "declaration"],
)
def test_an_edit_that_goes_around_the_log_fails(edit, monkeypatch):
    def run(rewriter, options):
        edit(rewriter.model, rewriter.model.graph.outputs[0].producer)

    monkeypatch.setattr(running, "selected_passes", lambda options: [Pass("sly", "", run)])
    with pytest.raises(pytest.fail.Exception, match=r"sly changed .* and logged no edit"):
        optimized(sketch(X, "y = Gemm(x, w)", w=(4, 4)))


@pytest.mark.parametrize(
    "options",
    [
        {"opset": 21},
        {"opset": 17},
        {"dtype": "fp16"},
        {"input_shapes": {"x": [2, 4]}},
        {"input_values": {"k": 2.0}},
        {"outputs": ["a"]},
        {"input_layouts": {"x": ("NC", "CN")}},
        {"distributed": ["w"]},
    ],
    ids=str,
)
def test_a_conversion_is_logged_even_if_no_pass_runs(options):
    body = "a = Relu(x) rows = Gather(w, i) y = Sum(a, rows, k)"
    model, log = sketch(X + ", int64[N] i, float k", body, w=(5, 4)), Log()
    assert optimized(model, log, passes=[], **options) != optimized(model, passes=[])
    assert log.edits
