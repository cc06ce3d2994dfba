import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from graphopt.errors import GraphoptError
from graphopt.ir.log import Log
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.passes.momentum_inputs import faults, variables
from graphopt.passes.variable_format import infer_formats
from graphopt.pipeline.running import transform
from graphopt.sources import read_model
from tests.harness import assert_text, ops, optimized, parse, run

DOMAIN = "ai.onnx.preview.training"
HEADER = f'<ir_version: 10, opset_import: ["" : 17, "{DOMAIN}" : 1]>'
HWIO, OIHW = (2, 3, 4, 5), (5, 4, 2, 3)
TO_OIHW, TO_HWIO = "Transpose<perm = [3, 2, 0, 1]>", "Transpose<perm = [2, 3, 1, 0]>"
MOMENTUM = 'Momentum<alpha = 0.9, beta = 0.8, norm_coefficient = 0.01, mode = "standard">'
OPTIMIZERS = [
    MOMENTUM,
    'Momentum<alpha = 0.9, beta = 1.0, norm_coefficient = 0.0, mode = "nesterov">',
    "Adagrad<decay_factor = 0.1, norm_coefficient = 0.01>",
    "Adagrad",
    "Adam<alpha = 0.8, norm_coefficient = 0.01, norm_coefficient_post = 0.02>",
    "Adam",
]
FORWARD = f"k = {TO_OIHW}(w)  y = Conv(x, k, b)"
BACKWARD = """error = Sub(y, target)  squared = Mul(error, error)
    loss = ReduceMean<keepdims = 0>(squared)  t_new = Add(t, one)
    xt = Transpose<perm = [1, 0, 2, 3]>(x)  et = Transpose<perm = [1, 0, 2, 3]>(error)
    iohw = Conv(xt, et)  dw = Transpose<perm = [2, 3, 0, 1]>(iohw)
    db = ReduceMean<axes = [0, 2, 3], keepdims = 0>(error)"""


def training_model(update, state, forward=FORWARD, w=HWIO):
    """`update` makes `<name>_new` for w, b and each of `state`, from the gradients dw and db."""
    text = f"{HEADER} g (float[N,4,3,4] x) => (float[N,5,2,2] y) {{ {forward} }}"
    model = parse(text, w=w, b=(5,))
    shapes = {"w": w, "b": (5,), **state}
    outputs = "".join(f", float{list(shape)} {name}_new" for name, shape in shapes.items())
    text = f"""{HEADER} step (float[N,5,2,2] target) => (float loss, int64 t_new {outputs}) {{
        {BACKWARD} {update} }}"""
    scalars = {"t": np.int64(0), "one": np.int64(1), "rate": np.float32(0.001)}
    info = model.training_info.add()
    info.algorithm.CopyFrom(parse(text, **state, **scalars).graph)
    for name in (*shapes, "t"):
        info.update_binding.add(key=name, value=f"{name}_new")
    return model


def with_optimizer(optimizer=MOMENTUM, accumulator=HWIO):
    kinds = "vh" if optimizer.startswith("Adam") else "v"
    state = {f"{n}{k}": s for k in kinds for n, s in (("w", accumulator), ("b", (5,)))}
    results = ", ".join(f"{name}_new" for name in ("w", "b", *state))
    update = f"{results} = {DOMAIN}.{optimizer}(rate, t, w, b, dw, db, {', '.join(state)})"
    return training_model(update, state)


def with_initialization(model):
    info = model.training_info[0]
    text = f"{HEADER} start () => (float{list(HWIO)} first) {{ first = Tanh(seed) }}"
    info.initialization.CopyFrom(parse(text, seed=HWIO).graph)
    for name in ("w", "wv"):
        info.initialization_binding.add(key=name, value="first")
    return model


def batches():
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 4, 3, 4), "target": (2, 5, 2, 2)}
    return [{n: rng.normal(size=s).astype(np.float32) for n, s in shapes.items()} for _ in range(4)]


def step_graph(model):
    graph = onnx.GraphProto()
    graph.MergeFrom(model.graph)
    graph.MergeFrom(model.training_info[0].algorithm)
    return graph


def evaluate(graph, model, feeds):
    runner = ReferenceEvaluator(helper.make_model(graph, opset_imports=model.opset_import))
    return dict(zip(runner.output_names, runner.run(None, feeds), strict=True))


def train(model):
    """The losses, and the final state under its first names and formats."""
    info, graph = model.training_info[0], step_graph(model)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    state = {entry.key: stored[entry.key] for entry in info.update_binding}
    if info.initialization_binding:
        starts = evaluate(info.initialization, model, {})
        state |= {entry.key: starts[entry.value] for entry in info.initialization_binding}
    losses = []
    for feeds in batches():
        got = evaluate(graph, model, state | feeds)
        state = {e.key: got[e.value].astype(state[e.key].dtype) for e in info.update_binding}
        losses.append(got["loss"])
    return {"loss": np.array(losses), **restored(state, model)}


def renamed(model):
    text = {entry.key: entry.value for entry in model.metadata_props}.get("graphopt.variables")
    return json.loads(text)["renamed"] if text else []


def restored(state, model):
    for entry in renamed(model):
        state[entry["was"]] = state.pop(entry["name"]).transpose(np.argsort(entry["perm"]))
    return state


def assert_same_training(want, got):
    assert want.keys() == got.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-6, err_msg=name)


def check_training(before, **options):
    """Returns the result, and what its step transposes."""
    after = optimized(before, **options)
    step = helper.make_model(step_graph(after), opset_imports=after.opset_import)
    onnx.checker.check_model(step, full_check=True)
    assert_same_training(train(before), train(after))
    again = Log()
    optimized(after, again, **options)
    assert not again.edits
    return after, [node.input[0] for node in step.graph.node if node.op_type == "Transpose"]


def inferred(proto):
    model = read_model(proto)
    Rewriter(model).refresh()
    return model


def test_a_kernel_and_its_accumulator_are_stored_as_the_conv_wants_them():
    step = f"""t1 = float{{kernel}}  t2 = float[5]  y = Conv(x, {{read}}, t2)
        t3 = Sub(y, target)  loss = ReduceMean<keepdims=0>(Mul(t3, t3))  t_new = Add(0, 1)
        {{results}} = {DOMAIN}.Momentum
            <alpha=0.9, beta=0.8, mode="standard", norm_coefficient=0.01>(0.001, 0, t1, t2,
            Transpose<perm={{gradient}}>(
                Conv(Transpose<perm=[1,0,2,3]>(x), Transpose<perm=[1,0,2,3]>(t3))),
            ReduceMean<axes=[0,2,3], keepdims=0>(t3), float{{kernel}}, float[5])"""
    before = with_optimizer()
    for model, kernel, read, gradient in (
        (before, list(HWIO), f"{TO_OIHW}(t1)", [2, 3, 0, 1]),
        (optimized(before), list(OIHW), "t1", [1, 0, 2, 3]),
    ):
        results = ", ".join(each.name for each in model.training_info[0].algorithm.output[2:])
        text = step.format(kernel=kernel, read=read, gradient=gradient, results=results)
        assert_text(helper.make_model(step_graph(model)), text)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_state_is_transposed_in_a_step(optimizer):
    after, transposed = check_training(with_optimizer(optimizer))
    assert sorted(transposed) == ["error", "iohw", "x"]
    assert ops(after) == ["Conv"]
    assert {tuple(entry["perm"]) for entry in renamed(after)} == {(3, 2, 0, 1)}


@pytest.mark.parametrize(
    "passes",
    [None, ["variable-format"], ["momentum-inputs"], ["variable-format", "momentum-inputs"]],
)
def test_initialization_follows_whichever_passes_run(passes):
    after, _ = check_training(with_initialization(with_optimizer()), passes=passes)
    moved = {"variable-format": ["w"], "momentum-inputs": []}
    expected = moved[passes[0]] if passes and len(passes) == 1 else ["w", "wv"]
    assert [entry["was"] for entry in renamed(after)] == expected


def test_an_accumulator_in_another_format_takes_that_of_its_variable():
    update = f"""g = {TO_OIHW}(dw)  v = {TO_OIHW}(wv)  b_new = Sub(b, db)
        w_new, v_new = {DOMAIN}.{MOMENTUM}(rate, t, w, g, v)  wv_new = {TO_HWIO}(v_new)"""
    before = training_model(update, {"wv": HWIO}, "y = Conv(x, w, b)", OIHW)
    after, transposed = check_training(before, passes=["momentum-inputs"])
    assert [entry["was"] for entry in renamed(after)] == ["wv"]
    assert sorted(transposed) == ["error", "iohw", "x"]


def test_an_update_in_ordinary_operators_follows_its_variable():
    update = """kept = Mul(wv, rate)  wv_new = Add(kept, dw)  move = Mul(wv_new, rate)
        w_new = Sub(w, move)  b_new = Sub(b, db)"""
    after, transposed = check_training(training_model(update, {"wv": HWIO}))
    assert sorted(entry["was"] for entry in renamed(after)) == ["w", "wv"]
    assert sorted(transposed) == ["error", "iohw", "x"]


def test_a_variable_that_callers_can_feed_keeps_its_format():
    before = with_optimizer()
    before.graph.input.append(helper.make_tensor_value_info("w", 1, HWIO))
    assert not renamed(check_training(before)[0])


def test_a_second_change_is_recorded_against_the_first_name():
    before = with_optimizer()
    first = {"name": "w", "was": "kernel", "perm": [1, 0, 2, 3]}
    helper.set_model_props(
        before, {"graphopt.variables": json.dumps({"version": 1, "renamed": [first]})}
    )
    entry = renamed(optimized(before))[0]
    assert (entry["was"], entry["perm"]) == ("kernel", [3, 2, 1, 0])


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 2}', "version 2"), ("[", "damaged"), ("{}", "damaged")]
)
def test_a_record_that_we_cannot_read_is_an_error(text, message):
    model = with_optimizer()
    helper.set_model_props(model, {"graphopt.variables": text})
    with pytest.raises(GraphoptError, match=message):
        optimized(model)


def test_the_report_and_the_formats_tell_of_the_change():
    model = read_model(with_optimizer("Adam"))
    remarks = transform(model, Options())
    assert remarks.details["variables"] == renamed(model_to_proto(model))
    kernel = next(each for each in variables(model) if each.value.rank == 4)
    assert (kernel.optimizer, len(kernel.accumulators), len(variables(model))) == ("Adam", 2, 3)
    formats = infer_formats(model)
    assert {formats[value] for value in (kernel.value, *kernel.accumulators)} == {("HWIO", "OIHW")}


def test_an_accumulator_that_fits_no_permutation_is_reported():
    model = with_optimizer(accumulator=(2, 3, 4, 6))
    assert [fault.name for fault in faults(inferred(model))] == ["wv"]
    assert not faults(inferred(with_optimizer()))
    (warning,) = transform(read_model(model), Options()).warnings
    assert "'wv'" in warning and "fits no permutation" in warning
    with pytest.raises(GraphoptError, match="'wv'"):
        optimized(model, as_step=True)


def test_an_accumulator_that_is_fed_in_the_wrong_format_is_repaired():
    good, bad = with_optimizer(), with_optimizer(accumulator=OIHW)
    data = numpy_helper.to_array(good.training_info[0].algorithm.initializer[0])
    wrong = numpy_helper.from_array(data.transpose(3, 2, 0, 1), "wv")
    bad.training_info[0].algorithm.initializer[0].CopyFrom(wrong)
    after = optimized(bad)
    assert not faults(inferred(after))
    np.testing.assert_allclose(train(after)["loss"], train(good)["loss"], rtol=1e-5)


def with_gradient_node():
    update = f"""gw, gb = {DOMAIN}.Gradient<xs = ["w", "b"], zs = ["x", "target"], y = "loss">(
            w, b, x, target)
        v = {TO_HWIO}(wv)  b_new = Sub(b, gb)
        w_new, v_new = {DOMAIN}.{MOMENTUM}(rate, t, w, gw, v)  wv_new = {TO_OIHW}(v_new)"""
    return training_model(update, {"wv": OIHW})


def test_what_a_gradient_node_names_keeps_its_name_and_format():
    after = optimized(with_gradient_node())
    graph = step_graph(after)
    assert [entry["was"] for entry in renamed(after)] == ["wv"]
    assert [node.input[0] for node in graph.node if node.op_type == "Transpose"] == ["w"]
    onnx.checker.check_model(helper.make_model(graph, opset_imports=after.opset_import))


@pytest.mark.parametrize("passes", [None, []])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_step_trains_as_the_reference_does(optimizer, passes):
    before = with_optimizer(optimizer)
    step = optimized(before, as_step=True, passes=passes)
    onnx.checker.check_model(step, full_check=True)
    assert not step.training_info and [each.domain for each in step.opset_import] == [""]
    assert [value.name for value in step.graph.output][:2] == ["y", "loss"]
    state, losses = {}, []
    for feeds in batches():
        got = run(step, feeds | state)
        state = {n.removesuffix(".next"): a for n, a in got.items() if n.endswith(".next")}
        losses.append(got["loss"])
    assert_same_training(train(before), {"loss": np.array(losses), **restored(state, step)})


def test_an_optimizer_outside_training_info_is_lowered_in_its_own_type():
    before = parse(f"""<ir_version: 10, opset_import: ["{DOMAIN}" : 1]>
        g (float r, int64 t, double[3] x, double[3] g, double[3] h) => (double[3] y, double[3] k) {{
            y, k = {DOMAIN}.Adagrad<decay_factor = 0.5>(r, t, x, g, h) }}""")
    feeds = {"r": np.array(0.5, np.float32), "t": np.array(3)}
    feeds |= {"x": np.ones(3), "g": np.arange(3.0), "h": np.full(3, 2.0)}
    want = evaluate(before.graph, before, feeds)
    assert_same_training(want, run(optimized(before, as_step=True), feeds))


def two_stages():
    model = with_optimizer()
    model.training_info.add().algorithm.CopyFrom(
        parse("second () => (float[?,?,?,?] z) { z = Neg(y) }").graph
    )
    return model


def with_unknown_binding():
    model = with_optimizer()
    model.training_info[0].update_binding[0].value = "nowhere"
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (with_gradient_node, "needs explicit gradients"),
        (two_stages, "has 2 in a row"),
        (with_unknown_binding, "output 'nowhere'"),
        (lambda: parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "needs training_info"),
        (lambda: with_optimizer(MOMENTUM.replace("standard", "fast")), "mode 'fast'"),
    ],
)
def test_what_cannot_be_a_step_is_an_error(make, message):
    with pytest.raises(GraphoptError, match=message):
        optimized(make(), as_step=True)


def test_a_matrix_is_stored_as_inference_wants_it():
    update = f"""flat = Flatten(error)  dm = Gemm<transA = 1>(flat, flat)  b_new = Sub(b, db)
        w_new, wv_new = {DOMAIN}.{MOMENTUM}(rate, t, w, dm, wv)"""
    forward = """c = Conv(x, k, b)  rows = Flatten(c)  m = Transpose(w)  product = MatMul(rows, m)
        shape = Constant<value_ints = [-1, 5, 2, 2]>()  y = Reshape(product, shape)"""
    before = training_model(update, {"wv": (20, 20)}, forward, (20, 20))
    before.graph.initializer.append(numpy_helper.from_array(np.full(OIHW, 0.01, np.float32), "k"))
    after, transposed = check_training(before)
    assert [(e["was"], e["perm"]) for e in renamed(after)] == [("w", [1, 0]), ("wv", [1, 0])]
    assert not {entry["name"] for entry in renamed(after)} & set(transposed)
