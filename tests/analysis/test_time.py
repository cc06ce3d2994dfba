"""The estimate is a sum of terms. With one speed at 1 and the rest at 0, it counts that term."""

from dataclasses import replace

import pytest

from graphopt.analysis.time import Estimate, broadcast_run
from graphopt.targets.onnxruntime import SPEEDS
from tests.analysis.estimates import FREE, rows, values_of

IN_BLOCKS = {"blocked_ranks": {4}, "channel_block": 8, "channel_multiple": 4}
CUBE, IMAGE = "float[4,5,6] x", "float[2,8,10,10] x"


def time_of(speeds, inputs, body, weights=None):
    return Estimate(speeds, {}).of(values_of(inputs, body, **weights or {})["y"].producer)


def check_count(speeds, inputs, body, expected, weights=None):
    assert time_of(replace(FREE, **speeds), inputs, body, weights) == pytest.approx(expected)


@rows(
    ("y = Relu(x)", 120),
    ("y = Tanh(x)", 120 * 7),
    ("y = Reshape(x, [20, 6])", 0),
    ("y = Shape(x)", 0),
    ("y = Tile(x, [1, 2, 1])", 240),
    ("y = GlobalAveragePool(x)", 120),
    ("y = Gather<axis=1>(x, [0, 1])", 48),
    ("y = Slice(x, [0], [1], [0])", 30),
    ("y = Sum(x, x, x, x)", 3 * 120),
    ("c = Greater(x, x) y = Where(c, x, x)", 120),
    ("y = Pow(x, 2.0)", 120 * 3),
    ("y = Pow(x, 2.5)", 120 * 30),
    ("y = Resize(x, , [1.0, 1.0, 2.0])", 240 * 2),
    ('y = Resize<mode="linear">(x, , [1.0, 1.0, 2.0])', 240 * 5),
)
def test_a_node_pays_to_start_and_then_for_each_element(case):
    speeds = {"node": 1000, "element": 1, "nearest_element": 2, "quick_powers": {2}}
    speeds["element_by_operator"] = {"Tanh": 7, "Pow": 30, "Resize": 5}
    check_count(speeds, CUBE, case[0], 1000 + case[1])


def test_an_if_takes_as_long_as_its_slower_branch():
    body = """y = If(c) <
        then_branch = once () => (float[4,5,6] a) { a = Relu(x) },
        else_branch = twice () => (float[4,5,6] b) { t = Relu(x) b = Neg(t) }>"""
    check_count({"node": 1000, "element": 1}, f"{CUBE}, bool c", body, 1000 + 2 * 1120)


@rows(
    ((4, 5, 6), (4, 5, 6), 120),
    ((4, 5, 6), (), 120),
    ((4, 5, 6), (6,), 6),
    ((4, 5, 6), (4, 1, 1), 30),
    ((4, 5, 1), (), 1),
    ((4, 5, 1), (1, 1, 1), 20),
)
def test_a_run_ends_where_an_operand_starts_or_ceases_to_repeat(case):
    a, b, expected = case
    assert broadcast_run(a, b) == broadcast_run(b, a) == expected


@rows(
    ("broadcast_run", "y = Add(x, row)", 20),
    ("copy_run", "y = Gather<axis=1>(x, [0, 1])", 8),
    ("copy_run", "y = Gather<axis=2>(x, [0, 1])", 40),
    ("copy_run", "y = Concat<axis=1>(x, x)", 2 * 4),
    ("copy_run", "y, z = Split<axis=2, num_outputs=2>(x)", 2 * 20),
    ("copy_run", "y = Slice(x, [0], [2], [1])", 4),
    ("copy_run", "y = Slice(x, [0, 0], [2, 2], [0, 2])", 10),
    ("copy_run", "y = Transpose<perm=[2,0,1]>(x)", 0),  # one axis moves, which is done in tiles
    ("copy_run", "y = Transpose<perm=[2,1,0]>(x)", 120),
    ("copy_run", "r = Reshape(x, [2, 2, 5, 6]) y = Transpose<perm=[2,1,0,3]>(r)", 20),
    ("strided_element", "y = Softmax(x)", 0),
    ("strided_element", "y = Softmax<axis=1>(x)", 120),
    ("strided_element", "y = ReduceSum(x, [1, 2])", 0),
    ("strided_element", "y = ReduceSum(x, [0])", 120),
)
def test_runs_of_neighbouring_elements(case):
    speed, body, expected = case
    check_count({speed: 1}, CUBE, body, expected, {"row": (6,)})


@rows(
    ("multiply_add", CUBE, {"w": (6, 7)}, 120 * 7),
    ("weight_byte", CUBE, {"w": (6, 7)}, 42 * 4),
    ("weight_byte", "double[4,5,6] x, double[6,7] w", {}, 42 * 8),
    ("packing", CUBE, {"w": (6, 7)}, 0),
    ("packing", f"{CUBE}, float[6,7] w", {}, 42),
    ("packing", "float[1,6] x, float[6,7] w", {}, 0),
    ("matrix", CUBE, {"w": (6, 7)}, 1),
    ("matrix", CUBE, {"w": (4, 6, 7)}, 4),
)
def test_products(case):
    speed, inputs, weights, expected = case
    check_count({speed: 1}, inputs, "y = MatMul(x, w)", expected, weights)


@rows(
    ({"multiply_add": 1, "unfolded_slowdown": 2}, "", (5, 8, 3, 3), 2 * (2 * 64 * 5 * 72)),
    ({"unfolding": 1}, "", (5, 8, 3, 3), 2 * 64 * 72),
    ({"unfolding": 1}, "", (5, 8, 1, 1), 0),
    ({"unfolding": 1}, "<group=2>", (6, 4, 3, 3), 2 * 64 * 72),
    ({"strided_unfolding": 1}, "<strides=[2,1]>", (5, 8, 3, 3), 0),
    ({"strided_unfolding": 1}, "<strides=[1,2]>", (5, 8, 3, 3), 2 * 32 * 72),
    ({"matrix": 1}, "<group=2>", (6, 4, 3, 3), 2 * 2),
    ({"weight_byte": 1}, "", (5, 8, 3, 3), 5 * 72 * 4),
)
def test_a_convolution_outside_blocks_unfolds_its_windows(case):
    speeds, attributes, weight, expected = case
    check_count(speeds, IMAGE, f"y = Conv{attributes}(x, w)", expected, {"w": weight})


@pytest.mark.parametrize(("outputs", "paid_for"), [(1, 16), (17, 24), (32, 32), (33, 48)])
def test_a_convolution_in_blocks_pays_for_whole_blocks_and_for_two_in_each_pass(outputs, paid_for):
    speeds = IN_BLOCKS | {"multiply_add": 1, "unfolding": 1, "blocks_at_once": 4, "least_blocks": 2}
    weights = {"w": (outputs, 8, 3, 3)}
    check_count(speeds, IMAGE, "y = Conv(x, w)", 2 * 64 * paid_for * 72, weights)


@rows(
    (IMAGE, "y = Conv<group=8>(x, w)", 3 * (2 * 64 * 8 * 9), {"w": (8, 1, 3, 3)}),
    ("float[2,3,10,10] x", "y = Conv(x, w)", 5 * (2 * 64 * 8 * 27), {"w": (8, 3, 3, 3)}),
)
def test_depthwise_layers_and_photos_have_rates_of_their_own(case):
    rates = {"multiply_add": 1, "depthwise_multiply_add": 3, "few_channels_slowdown": 5}
    check_count(IN_BLOCKS | rates, *case)


CONVOLUTION, DEPTHWISE = "y = Conv(x, w)", "y = Conv<group={}>(x, w)"


@rows(
    (
        ("float[1,64,1,500] x", CONVOLUTION, {"w": (64, 64, 1, 7)}),
        ("float[1,64,500] x", CONVOLUTION, {"w": (64, 64, 7)}),
    ),
    (
        ("float[1,92,56,56] x", DEPTHWISE.format(92), {"w": (92, 1, 5, 5)}),
        ("float[1,90,56,56] x", DEPTHWISE.format(90), {"w": (90, 1, 5, 5)}),
    ),
    (
        ("float[8,90,64] x, float[8,64,90] z", "y = MatMul(x, z)"),
        ("float[8,90,64] x, float[8,64,90] z", 'y = Einsum<equation="bij,bjk->bik">(x, z)'),
    ),
    (("float[9,500,1] x", "y = Mul(x, [[[0.5]]])"), ("float[9,500,1] x", "y = Mul(x, 0.5)")),
    (("float[9,500] x", "y = Pow(x, 3.0)"), ("float[9,500] x", "y = Pow(x, 4.0)")),
)
def test_what_onnxruntime_runs_faster(case):
    faster, slower = (time_of(SPEEDS, *side) for side in case)
    assert 1.1 * faster < slower


@rows(("multiply_add", 2 * 100 * 8 * 5 * 9), ("unfolding", 3 * (2 * 100 * 5 * 9)))
def test_a_transposed_convolution_is_a_product_whose_columns_are_added_up(case):
    check_count({case[0]: 1}, IMAGE, "y = ConvTranspose(x, w)", case[1], {"w": (8, 5, 3, 3)})
