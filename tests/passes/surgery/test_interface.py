"""Cuts, new names and raw data, as the passes make them."""

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError
from tests.graph_text import assert_text
from tests.harness import assert_same_outputs, ops, optimized, run, sketch

MEAN, STD = np.array([120, 110, 100]), np.array([60, 50, 40])
RAW = {"input_types": {"x": "uint8"}, "input_means": {"x": MEAN}, "input_stds": {"x": STD}}


def chain():
    body = (
        "first = Tanh(x) a, b = Split<axis = 1, num_outputs = 2>(first) c = Mul(a, b) y = Add(c, z)"
    )
    return sketch("float[N,4] x, float[N,2] z", body)


def names(values):
    return [value.name for value in values]


def test_a_cut_drops_what_led_to_it():
    result = optimized(chain(), start_at=["c"])
    assert_text(result, "y = Add(c, z)")
    assert names(result.graph.input) == ["c", "z"]


def test_a_node_stays_for_its_other_result():
    result = optimized(chain(), start_at=["a"])
    feeds = {"a": np.full((1, 2), 3, "f"), "x": np.ones((1, 4), "f"), "z": np.zeros((1, 2), "f")}
    assert_same_outputs({"y": 3 * np.tanh(np.ones((1, 2), "f"))}, run(result, feeds))


def calls(count):
    """With many calls, inlining would grow the file by more than a pass may."""
    chained = " ".join(f"v{i + 1} = local.block(v{i})" for i in range(count))
    steps = " ".join(f"step_{i + 1} = Sin(step_{i})" for i in range(20))
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[1,4] v0) => (float[1,4] y) {{ {chained} y = Neg(v{count}) }}
        <domain: "local", opset_import: ["" : 17]> block (step_0) => (step_20) {{ {steps} }}""")


@pytest.mark.parametrize("count", [2, 30])
def test_a_cut_behind_a_local_function_has_its_type(count):
    model, feeds = calls(count), {"v0": np.ones((1, 4), "f")}
    front, back = optimized(model, outputs=["v2"]), optimized(model, start_at=["v2"])
    assert front.graph.output[0].type == back.graph.input[0].type == model.graph.input[0].type
    assert_same_outputs(run(model, feeds), run(back, run(front, feeds)))


def test_a_batch_is_freed_through_many_calls():
    result = optimized(calls(30), input_shapes={"v0": ["N", 4]})
    assert run(result, {"v0": np.ones((3, 4), "f")})["y"].shape == (3, 4)


def test_names_swap_and_an_interior_value_gives_way():
    result = optimized(chain(), rename={"x": "z", "z": "x", "y": "first"})
    assert names([*result.graph.input, *result.graph.output]) == ["z", "x", "first"]
    x, z = np.ones((1, 4), "f"), np.ones((1, 2), "f")
    want = run(chain(), {"x": x, "z": z})["y"]
    assert_same_outputs({"first": want}, run(result, {"z": x, "x": z}))


@pytest.mark.parametrize(
    ("pads", "left"), [("0, 0, 0, 0", ["Cast", "Conv"]), ("1, 1, 1, 1", ["Cast", "Sub", "Conv"])]
)
def test_the_mean_is_folded_unless_padding_follows(pads, left):
    model = sketch("float[N,3,4,4] x", f"y = Conv<pads = [{pads}]>(x, W)", W=(2, 3, 3, 3))
    result = optimized(model, **RAW)
    assert ops(result) == left
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 4), np.uint8)
    normal = ((pixels - MEAN[:, None, None]) / STD[:, None, None]).astype("f")
    assert_same_outputs(run(model, {"x": normal}), run(result, {"x": pixels}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start_at": ["frist"]}, "no value 'frist'.* first"),
        ({"start_at": ["first", "c"]}, "no output needs 'first'"),
        ({"rename": {"first": "b"}}, "no input or output 'first'"),
        ({"rename": {"x": "y"}}, "'x' and 'y' would both be named 'y'"),
        ({"rename": {"x": ""}}, "is no name"),
        ({"input_means": {"x": [1, 2, 3]}}, "3 means, but has 4 channels"),
        ({"input_stds": {"x": [1, 0, 1, 1]}}, "deviation of 'x' holds a 0"),
        ({"input_stds": {"x": float("nan")}}, "must be finite"),
        ({"input_types": {"x": "unit8"}}, "no type 'unit8'.* uint8"),
    ],
)
def test_a_slip_is_named(options, cause):
    with pytest.raises(GraphoptError, match=cause):
        optimized(chain(), **options)
