"""What the recorded results of detectors and random draws don't show."""

import numpy as np
import onnx
import pytest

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
