"""Layers inside an If or a Loop, and heads that share an input."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphopt import optimize
from graphopt.io.packing import pack
from graphopt.ir.to_proto import model_to_proto
from graphopt.measure.probes import ProbedSession
from graphopt.precision.branches import branch_probes, with_branches
from graphopt.precision.forms import ConvolutionForm
from graphopt.precision.kinds import CONVOLUTIONS, PRODUCTS
from graphopt.precision.layers.convolutions import calibrated as calibrated_roles
from tests.harness import loaded, parse, run, sketch
from tests.precision.calibrating import calibrated, normal

W, V = normal(64, 64) / 8, normal(64, 64, seed=1) / 8


def choice(first, second, shape="[N,64]", **weights):
    return parse(
        f"""g (bool c, float{shape} x) => (float{shape} y) {{ y = If(c) <
        then_branch = t () => (float{shape} a) {{ {first} }},
        else_branch = e () => (float{shape} b) {{ {second} }}> }}""",
        **weights,
    )


def sets(*sides, shape=(128, 64)):
    return [{"c": np.array(side), "x": normal(*shape, seed=i)} for i, side in enumerate(sides)]


def labels(model, folder, given):
    _, layers, calibration = calibrated(model, folder, given)
    return [{offer.label for offer in layer.study(calibration).offers} for layer in layers]


def assert_near(model, result, feeds):
    want = run(model, feeds)["y"]
    (got,) = ort.InferenceSession(result.SerializeToString()).run(["y"], feeds)
    assert np.linalg.norm(got - want) < 0.06 * np.linalg.norm(want)


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def test_only_the_branch_that_ran_is_calibrated_though_both_read_the_input(tmp_path):
    model = choice("a = MatMul(x, w)", "b = MatMul(x, v)", w=W, v=V)
    taken, other = labels(model, tmp_path, sets(True, True))
    assert "static int8" in taken
    assert other == {"float", "8-bit weights", "8-bit blocks", "int8 by token, rotated"}


@pytest.mark.parametrize(("sides", "is_static"), [((True, False), True), ((True, True), False)])
def test_a_shared_weight_is_calibrated_only_if_both_branches_ran(tmp_path, sides, is_static):
    model = choice("a = MatMul(x, w)", "n = Neg(x) b = MatMul(n, w)", w=W)
    _, (layer,), calibration = calibrated(model, tmp_path, sets(*sides))
    assert ("static int8" in {each.label for each in layer.study(calibration).offers}) == is_static
    assert (layer.samples(calibration) is not None) == is_static  # which GPTQ would fit them to


def test_a_static_range_covers_both_branches(tmp_path):
    model = choice("a = MatMul(x, w)", "n = Add(x, x) b = MatMul(n, w)", w=W)
    given = sets(True, True, False, False)
    rewriter, (layer,), calibration = calibrated(model, tmp_path, given)
    form = next(o.form for o in layer.study(calibration).offers if o.label == "static int8")
    PRODUCTS.apply(rewriter, [(layer, form)], calibration)
    for feeds in given:
        assert_near(model, model_to_proto(rewriter.model), feeds)


LOOP = """g (int64 n, float[N,64] x) => (float[M,64] y) { y = Loop(n, , x) <
    body = b (int64 i, bool go, float[K,64] h) => (bool on, float[L,64] next) {
        on = Identity(go) p = MatMul(h, w) next = Tanh(p) }> }"""


def watched(model, folder, given):
    rewriter, layers, calibration = calibrated(model, folder, given)
    session = ProbedSession(pack(rewriter.model), branch_probes(rewriter.model))
    for feeds in given:
        for probe, shapes in session.observe(feeds).items():
            calibration.store.note(probe, shapes)
    (estimate,) = with_branches(
        calibration.workloads, rewriter.model, calibration.store, len(given)
    )
    return estimate, [layer.products[0].node for layer in layers]


def test_a_branch_counts_as_often_as_it_is_taken(tmp_path):
    model = choice("a = MatMul(x, w)", "b = MatMul(x, v)", w=W, v=V)
    estimate, (often, rare) = watched(model, tmp_path, sets(True, True, True, False))
    assert estimate.overall(often) == pytest.approx(3 * estimate.overall(rare))
    whole = estimate.overall(often) + estimate.overall(rare) + estimate.speeds.node
    assert estimate.of(often.graph.owner) == pytest.approx(whole)


def test_a_loop_counts_each_pass_at_its_true_size(tmp_path):
    given = [{"n": np.array(5), "x": normal(3, 64)}]
    estimate, (node,) = watched(parse(LOOP, w=W), tmp_path, given)
    assert estimate.runs(node.graph) == 5
    assert estimate.inside(node.graph).shape(node.inputs[0]) == (3, 64)


def test_a_whole_run_calibrates_a_loop():
    model = parse(LOOP.replace("64]", "256]"), w=normal(256, 256) / 16)
    given = [{"n": np.array(3), "x": normal(64, 256, seed=seed)} for seed in range(8)]
    done = optimize(model, dtype="int8", inputs=given, keep="cosine:0.99")
    assert done.report.details["quantization"]["layers"][0]["form"] != "float"
    assert_near(model, done.model, given[0])


IMAGE, IMAGES = "[1,16,H,W]", sets(True, False, True, False, shape=(1, 16, 12, 12))
FILTERS = {name: normal(16, 16, 3, 3, seed=seed) / 12 for seed, name in enumerate("uvw")}
CONV = "Conv<pads=[1,1,1,1]>"


def in_form(model, folder, form):
    rewriter, layers, calibration = calibrated(model, folder, IMAGES)
    CONVOLUTIONS.apply(rewriter, [(layer, form) for layer in layers], calibration)
    rewriter.refresh()
    result = model_to_proto(rewriter.model)
    onnx.checker.check_model(result)
    for feeds in IMAGES:
        assert_near(model, result, feeds)
    return result


def test_each_graph_has_its_own_region_of_integers(tmp_path):
    model = parse(
        f"""g (bool c, float{IMAGE} x) => (float{IMAGE} y) {{
        s = {CONV}(x, u) r = Relu(s)
        y = If(c) <
        then_branch = t () => (float{IMAGE} a) {{ p = {CONV}(r, v) a = Add(p, r) }},
        else_branch = e () => (float{IMAGE} b) {{ q = {CONV}(r, w) b = Relu(q) }}> }}""",
        **FILTERS,
    )
    result = in_form(model, tmp_path, ConvolutionForm.INTEGERS)
    assert [node.op_type for node in nodes(result.graph)].count("QLinearConv") == 3


def test_a_convolution_that_never_ran_only_stores_its_weights(tmp_path):
    model = choice(f"a = {CONV}(x, u)", f"b = {CONV}(x, v)", IMAGE, **FILTERS)
    _, layers, calibration = calibrated(model, tmp_path, IMAGES[::2])
    assert [bool(calibrated_roles(each.network.roles, calibration)) for each in layers] == [
        True,
        False,
    ]
    assert [layer.study(calibration).sites[0].sizes != {} for layer in layers] == [True, False]


def test_filters_that_two_branches_read_are_stored_once(tmp_path):
    model = choice(f"a = {CONV}(x, u)", f"n = Neg(x) b = {CONV}(n, u)", IMAGE, u=FILTERS["u"])
    assert in_form(model, tmp_path, ConvolutionForm.STORED).ByteSize() < 0.45 * model.ByteSize()
    _, (layer,), calibration = calibrated(model, tmp_path, IMAGES)
    assert [offer.form for offer in layer.study(calibration).offers] == [
        None,
        ConvolutionForm.STORED,
    ]


@pytest.mark.parametrize(
    ("rest", "count"),
    [("y = Relu(a) z = Relu(b)", 2), ("y = Add(a, b) z = Relu(b)", 1)],
    ids=["apart", "joined"],
)
def test_products_of_one_input_part_where_their_outputs_do(rest, count):
    model = sketch("float[N,64] x", f"a = MatMul(x, w) b = MatMul(x, v) {rest}", "y, z", w=W, v=V)
    assert len(PRODUCTS.find(loaded(model)[0].model)) == count
