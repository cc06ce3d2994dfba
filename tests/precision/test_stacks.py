"""Recurrent layers, stacked experts, and other weights that no integer product takes."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import graphopt
from graphopt.ir.to_proto import model_to_proto
from graphopt.precision.forms import LstmForm
from graphopt.precision.kinds import STACKS
from graphopt.runtimes import Mode, Openable, OpenVinoSession
from tests.harness import loaded, ops, run, sketch
from tests.precision.calibrating import calibrated, deployed_ops, normal

WEIGHTS = {
    "e": normal(3, 64, 32) / 8,
    "f": normal(3, 32, 64) / 8,
    "m": normal(64, 64) / 8,
    "w": normal(1, 192, 64) / 8,
    "r": normal(1, 192, 64, seed=1) / 8,
}
PICK = """s = Slice(x, [0], [3], [2]) k = ReduceMax<keepdims=0>(s, [1])
    i = ArgMax<axis=1, keepdims=0>(k)"""
LAYERS = {
    "batched": "y = MatMul(x, e)",
    "experts": f"{PICK} g = Gather(e, i) y = MatMul(x, g)",
    "turned experts": f"{PICK} g = Gather(f, i) t = Transpose<perm=[0,2,1]>(g) y = MatMul(x, t)",
    "einsum": 'y = Einsum<equation="bsi,eoi->bseo">(x, f)',
    "on the left": "t = Transpose<perm=[0,2,1]>(x) y = MatMul(m, t)",
    "gru": "y = GRU<hidden_size=64>(x, w, r)",
}


def network(body):
    return sketch("float[3,5,64] x", body, "y", 18, **WEIGHTS)


def deployed(model, feeds):
    session = ort.InferenceSession(model.SerializeToString())
    return session.run(None, feeds)


def error(want, got):
    assert want.shape == got.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def in_last_form(model, folder, sets, bits=8):
    rewriter, layers, calibration = calibrated(model, folder, sets, bits=bits)
    offers = [layer.study(calibration).offers[-1] for layer in layers]
    STACKS.apply(rewriter, [(a, b.form) for a, b in zip(layers, offers, strict=True)], calibration)
    return model_to_proto(rewriter.model), offers


@pytest.mark.parametrize(("bits", "limit"), [(8, 0.015), (4, 0.15)])
@pytest.mark.parametrize("layer", LAYERS)
def test_stored_weights_are_widened_at_load(tmp_path, layer, bits, limit):
    model, feeds = (
        graphopt.optimize(network(LAYERS[layer]), verify=False).model,
        {"x": normal(3, 5, 64)},
    )
    result, offers = in_last_form(model, tmp_path, [feeds], bits)
    onnx.checker.check_model(result, full_check=True)
    want = run(model, feeds)["y"]
    found = error(want, deployed(result, feeds)[0])
    assert offers[0].errors[0] ** 0.5 / 3 < found < limit
    assert result.ByteSize() < model.ByteSize() * (bits / 32 + 0.12)
    assert "Cast" not in deployed_ops(result, tmp_path)
    other = OpenVinoSession(Openable(result.SerializeToString()), Mode.PLAIN).run(feeds)["y"]
    assert error(want, other) < limit


@pytest.mark.parametrize("layer", ["batched", "experts", "turned experts", "einsum"])
def test_an_input_of_another_size_keeps_its_weights(tmp_path, layer):
    units = np.where(np.arange(64) == 9, 1e4, 1).astype("f")
    weights = {"e": WEIGHTS["e"] / units[:, None], "f": WEIGHTS["f"] / units}
    model = graphopt.optimize(sketch("float[3,5,64] x", LAYERS[layer], "y", 18, **weights)).model
    result, feeds = in_last_form(model, tmp_path, [])[0], {"x": normal(3, 5, 64) * units}
    assert 0 < error(run(model, feeds)["y"], run(result, feeds)["y"]) < 0.015


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, m)",
        "a = MatMul(x, e) b = ReduceSum(e) y = Add(a, b)",
        f"{PICK} y = Gather(e, i)",
    ],
    ids=["a product", "has another reader", "is no layer's"],
)
def test_what_is_no_stack(body):
    assert not STACKS.find(loaded(network(body))[0].model)


def test_a_recurrence_gets_four_bits_only_if_measured(tmp_path):
    _, offers = in_last_form(network(LAYERS["gru"]), tmp_path, [], bits=4)
    assert {offer.label for offer in offers} == {"8-bit weights"}


def lstm(attrs="", more="", directions=1):
    weights = {
        "w": normal(directions, 256, 33) / 4,
        "r": normal(directions, 256, 64) / 8,
        "b": normal(directions, 512) / 4,
        "p": normal(directions, 192),
    }
    inputs = f"float[T,N,33] x, float[{directions},N,64] h, float[{directions},N,64] c"
    body = f"y, z, k = LSTM<hidden_size=64{attrs}>(x, w, r{more})"
    return sketch(inputs, body, "y, z, k", 14, **weights)


def steps(seed, directions=1):
    state = normal(2, directions, 4, 64, seed=seed)
    return {"x": normal(20, 4, 33, seed=seed), "h": np.tanh(state[0]), "c": state[1]}


@pytest.mark.parametrize(
    ("attrs", "more", "directions"),
    [
        ("", "", 1),
        ("", ", b, , h, c", 1),
        (', direction="reverse"', ", b, , h", 1),
        (', direction="bidirectional"', ", b, , , c", 2),
    ],
)
def test_an_lstm_in_integers_ties_nothing_together(tmp_path, attrs, more, directions):
    model, sets = lstm(attrs, more, directions), [steps(seed, directions) for seed in range(4)]
    result, (offer,) = in_last_form(model, tmp_path, sets[:3])
    assert "DynamicQuantizeLSTM" in ops(result)
    want, got = (deployed(each, sets[3]) for each in (model, result))
    assert offer.errors[0] ** 0.5 / 3 < max(map(error, want, got)) < 0.03

    others = {name: each * np.float32([1, 0, 50, -3])[:, None] for name, each in sets[3].items()}
    np.testing.assert_array_equal(deployed(result, others)[0][:, :, 0], got[0][:, :, 0])
    alone = {name: each[:, :1] for name, each in sets[3].items()}
    np.testing.assert_allclose(deployed(result, alone)[0], got[0][:, :, :1], atol=1e-6)
    if not attrs:
        sets[3]["x"][10:] *= 50
        np.testing.assert_array_equal(deployed(result, sets[3])[0][:10], got[0][:10])


@pytest.mark.parametrize(
    ("attrs", "more", "sets"),
    [
        (", clip=2.0", "", 3),
        (", input_forget=1", "", 3),
        (', activations=["Sigmoid", "Tanh", "Relu"]', "", 3),
        ("", ", b, , h, c, p", 3),
        ("", "", 1),
        ("", "", 0),
    ],
)
def test_other_lstms_are_only_stored(tmp_path, attrs, more, sets):
    _, offers = in_last_form(lstm(attrs, more), tmp_path, [steps(seed) for seed in range(sets)])
    assert offers and all(each.form and not isinstance(each.form, LstmForm) for each in offers)


@pytest.mark.parametrize("target", [None, "onnxruntime", "openvino"])
def test_a_whole_run_shrinks_an_lstm(target):
    model, sets = lstm("", ", b, , h, c"), [steps(seed) for seed in range(12)]
    result = graphopt.optimize(model, dtype="int8", target=target, inputs=sets).model
    assert result.ByteSize() < 0.4 * model.ByteSize()
    assert target == "onnxruntime" or not any(node.domain for node in result.graph.node)
