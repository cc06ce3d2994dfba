import numpy as np
import onnx
import pytest

from graphopt.ir.contest import Referee
from graphopt.ir.log import Log
from graphopt.ir.to_proto import model_to_proto
from graphopt.options import Options
from graphopt.pipeline.running import transform
from graphopt.sources import read_model
from tests.graph_text import assert_text
from tests.harness import assert_equivalent, ops, optimized, run, sketch
from tests.passes.save_work.convolution_checks import assert_same_as_deployed

IMAGE, SEQUENCE = "float[N,32,L,5] x", "float[N,96,1,L] x"
SAME = "pads=[1,1,1,1]"
# The first layer keeps a NaN where it is, and so shows how far the second spreads it.
BOUNDED = "a = Tanh(x)"


class _ForPairs(Referee):
    def prefers_new(self, contest):
        return contest.rule == "convolve_in_pairs"


def layer(inputs=IMAGE, attrs=SAME, weight=(64, 32, 3, 3), before=BOUNDED, opset=18):
    if isinstance(weight, tuple):
        weight = np.random.default_rng(0).normal(size=weight).astype(np.float32)
    body = f"{before} y = Conv<{attrs}>(a, w, b)"
    return sketch(inputs, body, opset=opset, w=weight, b=(len(weight),))


def paired(model, **options):
    loaded = read_model(model)
    transform(
        loaded,
        Options(**{"target": "onnxruntime", "tune": True} | options),
        None,
        referee=_ForPairs(),
    )
    return model_to_proto(loaded)


def is_paired(model):
    return ops(model).count("Conv") > 1


def test_two_rows_come_from_four_products():
    before = layer("float[1,96,6,5] x", "pads=[1,0,1,0]", (96, 96, 3, 1))
    after = paired(before)

    def product(weight, more, bias=""):
        attrs = f"{more[0]}group=96, kernel_shape=[2,1], pads={more[1]}, strides=[2,1]"
        return f"Conv<kernel_shape=[1,1]>(Conv<{attrs}>(t1, float[96,1,2,1]), {weight}{bias})"

    near, apart = ("", "[0,0,1,0]"), "dilations=[2,1], "
    negated = "Conv<group=96, kernel_shape=[1,1]>(t7, float[96,1,1,1])"
    assert_text(
        after,
        f"""t1 = Tanh(x) t2 = float[96,96,1,1] t3 = float[96,96,1,1] t4 = Add(t2, t3)
        t5 = float[96,96,1,1]
        t6 = {product("Add(t4, t5)", near, ", float[96]")}
        t7 = {product("Sub(t4, t5)", near)}
        y = Reshape(Concat<axis=3>(
            Add({product("t2", (apart, "[1,0,1,0]"))}, Add(t6, t7)),
            Add({product("t3", (apart, "[0,0,2,0]"))}, Add({negated}, t6))), [1, 96, 6, 5])""",
    )
    onnx.checker.check_model(after, full_check=True)
    assert_equivalent(before, after)


@pytest.mark.parametrize("taps", [3, 7, 11])
@pytest.mark.parametrize("dilation", [1, 3, 5])
@pytest.mark.parametrize("of_rows", [True, False], ids=["image", "sequence"])
def test_any_length_keeps_its_numbers_and_its_nan(of_rows, taps, dilation):
    pad = taps // 2 * dilation
    before = layer(
        *(
            IMAGE,
            f"pads=[{pad},0,{pad},1], dilations=[{dilation},2], strides=[1,2]",
            (64, 32, taps, 3),
        )
        if of_rows
        else (SEQUENCE, f"pads=[0,{pad},0,{pad}], dilations=[1,{dilation}]", (96, 96, 1, taps))
    )
    after = paired(before)
    assert is_paired(after)
    for length in (1, 2, 3, 70, 71):
        assert_same_as_deployed(before, after, length)


@pytest.mark.parametrize("opset", [10, 13, 23])
def test_each_opset_has_a_spelling(opset):
    before = layer(opset=opset)
    after = paired(before)
    assert is_paired(after)
    assert_equivalent(before, after)


def test_a_loud_row_does_not_blur_the_results_that_it_is_no_part_of():
    before = layer(before="a = Clip(x, -1e9, 1e9)")
    x = np.random.default_rng(0).normal(size=(1, 32, 12, 5)).astype(np.float32)
    x[:, :, 6] *= 1e8
    want, got = (run(model, {"x": x})["y"] for model in (before, paired(before)))
    quiet = np.delete(np.arange(12), [5, 6, 7])
    np.testing.assert_allclose(got[:, :, quiet], want[:, :, quiet], atol=1e-4)


def test_the_file_holds_each_weight_once_and_a_second_run_leaves_it():
    before = layer(weight=(256, 32, 3, 3))
    after, again = paired(before), Log()
    assert is_paired(after)
    assert after.ByteSize() < 1.02 * before.ByteSize()
    optimized(after, again, target="onnxruntime")
    assert not again.edits


def test_the_runtime_is_told_which_sums_it_can_do_inside_the_convolutions():
    after = paired(layer())
    sums = [node.input for node in after.graph.node if node.op_type == "Add"]
    declared = {value.name: value.type for value in after.graph.value_info}
    assert sum(a in declared and declared[a] == declared.get(b) for a, b in sums) == 4


def _with_infinite_weight():
    weight = np.random.default_rng(0).normal(size=(64, 32, 3, 3)).astype(np.float32)
    weight[-1, -1, 1, 1] = np.inf
    return weight


@pytest.mark.parametrize(
    "changes",
    [
        {"before": "a = Relu(x)"},
        {"weight": _with_infinite_weight()},
        {"weight": np.ones((64, 32, 3, 3), np.float32)},
        {"attrs": f"{SAME}, strides=[2,1]"},
        {"attrs": "pads=[2,1,2,1], dilations=[2,1]"},
        {"attrs": "pads=[2,1,0,1]"},
        {"attrs": "pads=[2,1,2,1]", "weight": (64, 32, 5, 3)},
        {"attrs": f"{SAME}, group=2", "inputs": "float[N,64,L,5] x"},
        {"attrs": "pads=[1,0,1,0]", "weight": (256, 32, 3, 1)},
    ],
    ids=[
        "an input that may be infinite",
        "an infinite weight",
        "weights that a person wrote",
        "a stride",
        "an even dilation",
        "padding on one side",
        "five taps",
        "groups",
        "little work",
    ],
)
def test_near_misses(changes):
    assert not is_paired(paired(layer(**changes)))


@pytest.mark.parametrize("options", [{"tune": False}, {"dtype": "fp16"}], ids=str)
def test_it_needs_a_stopwatch_and_float32(options):
    assert not is_paired(paired(layer(), **options))


def test_without_a_target_the_added_nodes_count_toward_the_growth():
    rng, layers = np.random.default_rng(0), range(128)
    weights = {f"w{i}": rng.normal(size=(32, 32, 3, 3)).astype(np.float32) for i in layers}
    body = " ".join(f"a{i} = Tanh(x{i}) x{i + 1} = Conv<{SAME}>(a{i}, w{i})" for i in layers)
    before = sketch("float[1,32,H,4] x0", body, "x128", **weights)
    after = paired(before, target=None)
    assert ops(after).count("Conv") > len(layers)
    assert after.ByteSize() < 1.015 * before.ByteSize() + 3072
