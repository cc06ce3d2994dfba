"""What the recorded results of detectors and random draws don't show."""

import numpy as np
import onnx
import pytest

from graphopt.runtimes import Mode, Openable, OpenVinoSession
from tests.harness import optimized, run
from tests.paddle.recorded import assert_computes_as_paddle, find_case, runs


@pytest.mark.parametrize("text", ["ssd()", "nms(boxes(-2, 30", "nms(boxes(9, 3)", "proposals(20"])
def test_suppression_fits_an_older_opset(text, folder_of):
    folder = folder_of(find_case(3, text))
    model = optimized(folder, opset=13)
    assert model.opset_import[0].version == 13
    onnx.checker.check_model(model, full_check=True)
    assert_computes_as_paddle(model, runs(folder))


def test_draws_without_replacement_follow_the_weights(folder_of):
    model = optimized(folder_of(find_case(3, "P.sort(P.multinomial")))
    weights = np.float32([[1e6, 1, 1e6, 1], [1, 1e6, 1e-6, 1e12]]) ** 2
    (drawn,) = run(model, {"x0": weights}).values()
    assert drawn.tolist() == [[0, 2], [1, 3]]


def assert_same_in_openvino(model, feeds):
    want = run(model, feeds)
    got = OpenVinoSession(Openable(model.SerializeToString()), Mode.PLAIN).run(feeds)
    for name, array in want.items():
        np.testing.assert_allclose(got[name], array, 1e-4, 1e-4, err_msg=name)


@pytest.mark.parametrize(
    "text", ["nms(boxes(-2, 30", "proposals(8, 4, 0.5, 50.0)", "collected(20)"]
)
def test_detections_are_the_same_in_openvino(text, folder_of):
    folder = folder_of(find_case(3, text))
    model = optimized(folder)
    for inputs, *_ in runs(folder):
        assert_same_in_openvino(model, {each.name: inputs[each.name] for each in model.graph.input})


@pytest.mark.parametrize("text", ["nms(boxes(-2, 24, whole", "nms(boxes(-2, 30", "proposals(20"])
def test_ties_are_settled_for_openvino(text, folder_of):
    folder = folder_of(find_case(3, text))
    model = optimized(folder, target="openvino")
    assert_computes_as_paddle(model, runs(folder))
    for inputs, *_ in runs(folder):
        feeds = {each.name: inputs[each.name] for each in model.graph.input}
        assert_same_in_openvino(model, feeds)
        assert_same_in_openvino(model, {name: np.round(x * 8) / 8 for name, x in feeds.items()})
