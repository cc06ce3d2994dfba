"""The rules that pad channels, delay an upsampling, and keep images in blocks of channels."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from tests.harness import (
    assert_equivalent,
    cases,
    check_case,
    check_rewrite,
    make_feeds,
    ops,
    optimized,
    sketch,
)
from tests.passes.save_work.convolution_checks import with_offer_taken

TARGET = {"target": "onnxruntime"}
IMAGE, OPEN = "float[N,16,24,24] x", "float[N,16,H,W] x"
FLOOR = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
DOUBLED = "[1.0, 1.0, 2.0, 2.0]"
DEPTHWISE = "a = Conv(x, u, b) r = Relu(a) c = Conv<group=30, pads=[2,2,2,2]>(r, v) "
ODD = {"u": (30, 16, 1, 1), "b": (30,), "v": (30, 1, 5, 5), "w": (16, 30, 1, 1)}
SQUARE = {"u": (16, 16, 1, 1), "w": (16, 16, 3, 3)}


def weight_shapes(model):
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    return [shapes.get(node.input[1]) for node in model.graph.node if node.op_type == "Conv"]


def signed(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def with_infinities(model):
    feeds = make_feeds(model)
    feeds["x"][0, 0, 3, 3], feeds["x"][0, 5, 9, 9], feeds["x"][1, 2, 0, 0] = np.inf, -np.inf, np.nan
    return [feeds]


def deployed_ops(model, folder):
    """What onnxruntime runs, after its own optimizations."""
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "deployed.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    found = ops(onnx.load(options.optimized_model_filepath))
    if "ReorderOutput" not in found:
        pytest.skip("onnxruntime has no blocks of channels on this processor")
    return found


def test_channels_are_padded_through_the_weights():
    model = sketch(IMAGE, f"{DEPTHWISE} d = Relu(c) y = Conv(d, w)", **signed(**ODD))
    after = check_rewrite(model, "Conv Relu Conv Relu Conv", **TARGET)
    assert weight_shapes(after) == [(32, 16, 1, 1), (32, 1, 5, 5), (16, 32, 1, 1)]
    assert_equivalent(model, after, with_infinities(model))


@pytest.mark.parametrize(
    "middle",
    [
        "d = PRelu(c, p)",
        "s = Sigmoid(c) d = Mul(c, s)",
        "d = Add(c, r)",
        "e = Conv(r, square) d = Add(c, e)",
        "d = InstanceNormalization(c, b, b)",
        "d = MaxPool<kernel_shape=[2,2]>(c)",
        "g = GlobalAveragePool(c) h = Conv(g, w) i = Relu(h) j = Conv(i, back) d = Mul(c, j)",
    ],
)
def test_padding_goes_through_all_that_keeps_channels_apart(middle):
    weights = signed(**ODD, p=(30, 1, 1), square=(30, 30, 1, 1), last=(256, 30, 1, 1))
    weights["back"] = (30, 16, 1, 1)
    model = sketch(IMAGE, f"{DEPTHWISE} {middle} y = Conv(d, last)", **weights)
    after = optimized(model, **TARGET)
    assert not any(30 in shape for shape in weight_shapes(after))
    assert "Slice" not in ops(after)
    assert_equivalent(model, after)


@pytest.mark.parametrize("tail", ["y = Softmax<axis=1>(c)", "y = Relu(c)"])
def test_other_users_get_the_old_channels(tail):
    model = sketch(IMAGE, DEPTHWISE + tail, **ODD)
    after = check_rewrite(model, " ".join([*ops(model), "Slice"]), **TARGET)
    assert weight_shapes(after) == [(32, 16, 1, 1), (32, 1, 5, 5)]
    assert weight_shapes(optimized(model)) == weight_shapes(model), "it added a node unasked"


@cases(
    (f"{IMAGE}, float[30,1,5,5] v", f"{DEPTHWISE} y = Conv(c, w)", {"v": None}),
    ("float[N,3,24,24] x", "y = Conv(x, u)", {"u": (16, 3, 3, 3)}),
    (
        IMAGE,
        "a = Conv(x, u) c = Conv<group=3>(a, v) y = Conv(c, w)",
        {"v": (30, 10, 3, 3), "w": (16, 30, 1, 1)},
    ),
)
def test_padding_leaves_alone(case):
    inputs, body, changes = case
    weights = {name: shape for name, shape in (ODD | changes).items() if shape}
    after = optimized(sketch(inputs, body, **weights), **TARGET)
    assert not any(32 in shape for shape in weight_shapes(after) if shape)


NARROWING = {"w": (8, 16, 1, 1)}


@cases(
    (IMAGE, f"a = Resize(x, , {DOUBLED}) b = Conv(a, w) y = Relu(b)", "Conv Relu Resize"),
    (OPEN, f'a = Resize<mode="cubic">(x, , {DOUBLED}) y = Conv(a, w)', "Conv Resize"),
    ("float[1,16,9,9] x", "a = Resize(x, , , [1, 16, 40, 50]) y = Conv(a, w)", "Conv Resize"),
    (IMAGE, f"a = Resize(x, , {DOUBLED}) y = Softmax<axis=1>(a)", "Softmax Resize"),
    (IMAGE, f"a = Resize(x, , {DOUBLED}) b = Erf(a) y = Mul(a, b)", "Erf Mul Resize"),
    (IMAGE, f"a = Resize(x, , {DOUBLED}) y = Softmax<axis=3>(a)", "Resize Softmax"),
    (IMAGE, f'a = Resize<mode="linear">(x, , {DOUBLED}) y = Erf(a)', "Resize Erf"),
    (IMAGE, f"a = Resize(x, , {DOUBLED}) y = Conv<pads=[1,1,1,1]>(a, w)", "Resize Conv"),
    (IMAGE, f"a = Resize(x, , {DOUBLED}) y = Conv<strides=[3,3]>(a, w)", "Resize Conv"),
    (IMAGE, f"a = Resize(x, , {DOUBLED}) y = Max(a, row)", "Resize Max"),
    (IMAGE, "a = Resize(x, , [1.0, 1.0, 0.25, 0.25]) y = Erf(a)", "Resize Erf"),
    ("float[N,8,24,24] x", "a = Resize(x, , [1.0, 2.0, 2.0, 2.0]) y = Conv(a, w)", "Resize Conv"),
)
def test_work_comes_before_an_upsampling(case):
    inputs, body, order = case
    after = check_case(inputs, body, order, NARROWING | {"row": (48,)})
    assert ops(after) == order.split()


def test_computed_sizes_follow_the_new_channels():
    body = "a = Resize(x, , , sizes) y = Conv(a, w)"
    body = f"s = Shape<start=2>(z) sizes = Concat<axis=0>([1, 16], s) {body}"
    model = sketch("float[1,16,4,4] x, float[1,1,H,W] z", body, **NARROWING)
    after = optimized(model, **TARGET)
    assert ops(after)[-1] == "Resize"
    assert_equivalent(model, after, [make_feeds(model)])


def pyramid(factors="[1.0, 1.0, 2.0, 2.0]", attrs="", conv="", kernel=(1, 1), opset=18):
    resize = "Resize(x, " if opset == 10 else f"Resize<{attrs or FLOOR}>(x, none, "
    body = f"a = {resize}{factors}) c = Concat<axis=1>(a, z) y = Conv{conv}(c, w, b)"
    height, width = (int(12 * float(each)) for each in factors.strip("[]").split(",")[2:])
    inputs = f"float[N,96,12,12] x, float[N,8,{height},{width}] z"
    weights = signed(w=(32, 104, *kernel), b=(32,), none=(0,))
    return sketch(inputs, body, opset=opset, **weights)


def test_a_pointwise_convolution_takes_each_map_at_its_own_size():
    after = check_rewrite(pyramid(), "Conv Resize Conv Add", **TARGET)
    assert sorted(weight_shapes(after)) == [(32, 8, 1, 1), (32, 96, 1, 1)]


@pytest.mark.parametrize(
    "given",
    [
        {"conv": "<pads=[1,1,1,1]>", "kernel": (3, 3)},
        {"conv": "<pads=[1,1,1,1]>", "kernel": (3, 3), "opset": 10},
        {"conv": "<pads=[0,2,4,0]>", "kernel": (5, 3), "factors": "[1.0, 1.0, 3.0, 2.0]"},
        {"kernel": (2, 3), "factors": "[1.0, 1.0, 1.0, 4.0]", "opset": 11},
    ],
)
def test_rows_are_convolved_before_they_repeat(given):
    model = pyramid(**given)
    after = optimized(model, **TARGET)
    assert "Concat" not in ops(after)
    assert_equivalent(model, after)
    assert_equivalent(model, after, with_infinities(model))
    assert ops(optimized(after, **TARGET)) == ops(after)
    assert ops(optimized(model)) == ops(model), "it added nodes unasked"


@pytest.mark.parametrize(
    "given",
    [
        {"attrs": 'mode="linear"'},
        {"attrs": 'nearest_mode="floor"'},
        {"attrs": 'coordinate_transformation_mode="align_corners"'},
        {"factors": "[1.0, 1.0, 1.5, 1.5]"},
        {"conv": "<strides=[2,2]>"},
        {"conv": "<dilations=[2,2]>"},
        {"conv": "<pads=[3,3,3,3]>"},
        {"conv": '<auto_pad="SAME_UPPER">'},
    ],
)
def test_rows_that_do_not_just_repeat_stay(given):
    assert ops(optimized(pyramid(kernel=(3, 3), **given), **TARGET)) == ["Resize", "Concat", "Conv"]


def between_convolutions(middle, inputs=IMAGE):
    body = f"a = Conv(x, u) r = Relu(a) {middle} y = Conv<pads=[1,1,1,1]>(m, w)"
    return sketch(inputs, body, **SQUARE, row=(24,))


GATE = "e = Conv(g, u) s = Sigmoid(e) m = Mul(r, s)"


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ("m = Add(r, 0.5)", "BatchNormalization"),
        ('m = Resize<mode="linear", axes=[2,3]>(r, , [2.0, 3.0])', "Resize"),
        (
            f"g = ReduceMean(r, [2, 3]) {GATE}",
            "GlobalAveragePool Conv Sigmoid Resize Mul",
        ),
    ],
)
def test_images_stay_in_blocks(middle, expected, tmp_path):
    model = between_convolutions(middle)
    after = check_rewrite(model, f"Conv Relu {expected} Conv", **TARGET)
    assert deployed_ops(model, tmp_path).count("ReorderOutput") > 1
    assert deployed_ops(after, tmp_path).count("ReorderOutput") == 1


def swapped_halves(channels):
    body = """a = Conv(x, u) s = Sigmoid(a) t = Mul(a, s) p, q = Split<axis=1, num_outputs=2>(t)
        m = Concat<axis=1>(q, p) y = Conv(m, w)"""
    return sketch(IMAGE, body, u=(channels, 16, 1, 1), w=(16, channels, 1, 1))


def test_a_split_into_whole_blocks_becomes_two_convolutions(tmp_path):
    model = swapped_halves(32)
    after = check_rewrite(model, "Conv Sigmoid Mul Conv Sigmoid Mul Concat Conv", **TARGET)
    assert deployed_ops(model, tmp_path).count("ReorderOutput") > 1
    assert deployed_ops(after, tmp_path).count("ReorderOutput") == 1


def test_a_split_stays_if_its_parts_fill_only_the_smaller_blocks():
    check_rewrite(swapped_halves(48), "Conv Sigmoid Mul Split Concat Conv", **TARGET)


@pytest.mark.parametrize(
    ("middle", "inputs"),
    [
        ("m = Add(r, row)", IMAGE),
        ("e = Erf(r) m = Add(e, 0.5)", IMAGE),
        (f"g = ReduceMean(r, [2]) {GATE}", IMAGE),
        (f"g = GlobalAveragePool(r) {GATE}", OPEN),
        ("p, q = Split<axis=2, num_outputs=2>(r) m = Concat<axis=2>(q, p)", IMAGE),
    ],
)
def test_what_cannot_stay_in_blocks_is_left(middle, inputs):
    model = between_convolutions(middle, inputs)
    check_rewrite(model, " ".join(ops(model)), **TARGET)


def test_equal_shapes_are_declared_so_that_an_add_is_fused(tmp_path):
    body = "a = Conv(x, u) e = Erf(a) c = Conv<pads=[1,1,1,1]>(e, w) y = Add(a, c)"
    model = sketch(OPEN, body, **SQUARE)
    after = check_rewrite(model, "Conv Erf Conv Add", **TARGET)
    assert "Add" in deployed_ops(model, tmp_path)
    assert "Add" not in deployed_ops(after, tmp_path)
    assert not optimized(model).graph.value_info


def test_shapes_that_may_broadcast_are_not_declared_equal():
    model = sketch(
        f"{OPEN}, float[N,16,1,W] z", "a = Conv(x, u) c = Conv(z, u) y = Add(a, c)", **SQUARE
    )
    a, c = (info.type.tensor_type.shape.dim for info in optimized(model, **TARGET).graph.value_info)
    assert not {size.dim_param for size in a} & {size.dim_param for size in c} - {""}


@pytest.mark.parametrize(("height", "padded"), [(4, True), (1, False), ("H", False)])
def test_a_pool_whose_result_may_be_empty_stays_out_of_blocks(height, padded):
    body = "c = Conv(x, w) y = AveragePool<kernel_shape=[2,2]>(c) z = Conv(c, u)"
    model = sketch(f"float[1,8,{height},4] x", body, "y, z", w=(6, 8, 1, 1), u=(8, 6, 1, 1))
    assert ("Slice" in ops(with_offer_taken(model, "pad_channels"))) == padded


@pytest.mark.parametrize(("mode", "first"), [("nearest", "Conv"), ("linear", "Resize")])
def test_an_interpolation_of_sequences_mixes_channels_that_are_not_finite(mode, first):
    body = f'r = Resize<mode="{mode}">(x, , [1.0, 1.0, 2.0]) y = Conv(r, w)'
    model = sketch("float[N,4,6] x", body, **signed(w=(2, 4, 1)))
    result = with_offer_taken(model, "convolve_before_resize")
    assert ops(result)[0] == first
    x = np.ones((2, 4, 6), np.float32)
    x[1, 1, 2] = np.inf
    assert_equivalent(model, result, [{"x": x}])
