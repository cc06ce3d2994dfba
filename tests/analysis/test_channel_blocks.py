"""Which images onnxruntime is taken to keep in blocks of channels."""

from graphopt.analysis.channel_blocks import Blocks
from graphopt.targets.onnxruntime import SPEEDS
from tests.analysis.estimates import rows, values_of

WEIGHTS = {"w": (16, 16, 1, 1), "narrow": (12, 16, 1, 1), "gains": (16, 1, 1), "row": (6,)}
FLOOR = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'


def after_convolution(body):
    values = values_of("float[1,16,6,6] x", f"a = Conv(x, w) {body}", **WEIGHTS)
    return Blocks(SPEEDS), values


@rows(
    ("float[1,16,6,6] x", 1, (5, 16, 1, 1), True),
    ("float[1,3,6,6] x", 1, (16, 3, 1, 1), True),
    ("float[1,18,6,6] x", 1, (16, 18, 1, 1), False),
    ("float[1,16,6] x", 1, (16, 16, 1), False),
    ("float[1,12,6,6] x", 12, (12, 1, 3, 3), True),
    ("float[1,10,6,6] x", 10, (10, 1, 3, 3), False),
    ("float[1,16,6,6] x", 2, (16, 8, 3, 3), True),
    ("float[1,16,6,6] x", 4, (16, 4, 3, 3), False),
    ("float[1,16,6,6] x, float[16,16,1,1] w", 1, None, False),
)
def test_a_convolution_needs_a_constant_weight_and_suitable_channels(case):
    inputs, groups, weight, expected = case
    values = values_of(inputs, f"y = Conv<group={groups}>(x, w)", **{"w": weight} if weight else {})
    assert Blocks(SPEEDS).holds(values["y"]) == expected


@rows(
    ("v = Add(w, w) y = Conv(a, v)", "in blocks"),
    ("y = Relu(a)", "fused"),
    ("y = Relu(x)", "outside"),
    ("y = Erf(a)", "outside"),
    ("y = Relu(a) z = Erf(a)", "in blocks"),
    ("y = LeakyRelu(a)", "fused"),
    ("y = LeakyRelu(a) z = Erf(a)", "outside"),
    ("s = HardSigmoid(a) y = Mul(a, s)", "fused"),
    ("s = Sigmoid(a) y = Mul(a, s)", "in blocks"),
    ("b = Conv(a, w) y = Add(a, b)", "fused"),
    ("b = Conv(a, w) s = Add(a, b) y = Relu(s)", "fused"),
    ("b = Conv(a, w) s = Add(a, b) y = LeakyRelu(s)", "outside"),
    ("y = Add(a, x)", "outside"),
    ("y = Mul(a, gains)", "in blocks"),
    ("y = Mul(a, row)", "outside"),
    ("g = GlobalAveragePool(a) y = Mul(a, g)", "outside"),
    ("y = Concat<axis=1>(a, a)", "in blocks"),
    ("y = Concat<axis=2>(a, a)", "outside"),
    ("b = Conv(x, narrow) y = Concat<axis=1>(a, b)", "outside"),
    ("y = MaxPool<kernel_shape=[2,2]>(x)", "in blocks"),
    ("b = Conv(x, narrow) y = MaxPool<kernel_shape=[2,2]>(b)", "outside"),
    ("y = GlobalAveragePool(a)", "in blocks"),
    ("y = GlobalAveragePool(x)", "outside"),
    (f"y = Resize<{FLOOR}>(a, , [1.0, 1.0, 2.0, 2.0])", "in blocks"),
    (f"y = Resize<{FLOOR}>(a, , [1.0, 1.0, 1.5, 1.5])", "outside"),
)
def test_what_follows_a_convolution(case):
    blocks, values = after_convolution(case[0])
    node = values["y"].producer
    found = "fused" if blocks.is_fused(node) else "in blocks" if blocks.runs(node) else "outside"
    assert found == case[1]


def test_an_image_is_reordered_where_its_layout_changes():
    blocks, values = after_convolution("r = Relu(a) e = Erf(r) s = Sin(e) y = Conv(s, w)")
    assert [name for name in "xaresw" if blocks.is_reordered(values[name])] == ["x", "r", "s"]


def test_a_photo_is_read_as_it_is():
    values = values_of("float[1,3,6,6] x", "y = Conv(x, w)", w=(16, 3, 1, 1))
    assert not Blocks(SPEEDS).is_reordered(values["x"])
