"""The changes before which a node needs another spelling, or means something else.

Newer attributes, inputs and types need no step: the older schema refuses them.
"""

from typing import Any

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset import layout, pooling, resizing
from graphopt.passes.opset.schemas import schema_of
from graphopt.passes.opset.spelling.attention import PADS_SHORT_MASKS, has_whole_mask
from graphopt.passes.opset.spelling.norms import WEIGHTS_PER_CHANNEL
from graphopt.passes.opset.steps import (
    Steps,
    attribute,
    constant_ints,
    is_last_that_counts,
    known,
    rebuilt,
    require,
    revised,
)
from graphopt.passes.opset.upward import GRID_MODES, HAMMING_BEFORE_29, batched_scan, dropout

STEPS = Steps(layout.DOWN | pooling.DOWN | resizing.DOWN)
STEPS.update({(9, "Scan"): batched_scan, (10, "Dropout"): dropout})

_WINDOWS_OF_ATTENTION = 25
_EPSILON_OF_MEAN_VARIANCE = 29


def is_lost(node: Node, source: int, target: int) -> bool:
    """Whether the target opset can't say what this node does, so that it must be spelled out."""
    if node.op != node.op_type or schema_of(node.op, source) is None:
        return False
    if schema_of(node.op, target) is None:
        return node.op not in ("Resize", "ScatterElements")  # these had other names
    if node.op == "GroupNormalization":
        return target < WEIGHTS_PER_CHANNEL  # onnx has withdrawn the older one
    if node.op == "MeanVarianceNormalization":
        return target < _EPSILON_OF_MEAN_VARIANCE <= source  # onnxruntime's kernel adds none
    if node.op != "Attention":
        return False
    if target < _WINDOWS_OF_ATTENTION <= source:
        # onnxruntime's kernel begins below, and reads masks in its own way.
        windows = {node.attrs.get(f"{side}_window_size", -1) == -1 for side in ("left", "right")}
        return windows != {True} or bool(node.input(3) or node.input(6))
    return target < PADS_SHORT_MASKS <= source and bool(node.input(6) or not has_whole_mask(node))


@STEPS.at(8, "Max", "Min", "Sum", "Mean")
def without_broadcast(node: Node, _build: Builder) -> None:
    shapes = {known(value.shape, "shape") for value in node.inputs} if node.inputs[1:] else ()
    require(len(shapes) <= 1, "it broadcasts from opset 8 on")


@STEPS.at(9, "Constant")
def constant_of_floats(node: Node, build: Builder) -> Value | None:
    """A Constant node held floats alone, but an initializer holds anything."""
    tensor = node.output.tensor
    return None if tensor is None or tensor.dtype in dtypes.FLOATS else build.constant(tensor)


@STEPS.at(10, "Slice")
def bounds_to_attributes(node: Node, build: Builder) -> Node:
    require(all(step == 1 for step in _ints(node, "steps") or ()), "it has steps from opset 10 on")
    bounds = {name: _ints(node, name) for name in ("starts", "ends", "axes")}
    return build.like(node, node.inputs[:1], **bounds)


@STEPS.at(10, "TopK")
def count_to_attribute(node: Node, build: Builder) -> Node:
    return build.like(node, k=constant_ints(node.inputs[1], "k")[0])


@STEPS.at(
    11, *facts.REDUCTIONS, *facts.SOFTMAXES, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten"
)
@STEPS.at(11, "Slice", "Split", "Squeeze", "Unsqueeze", "TopK", "Gather")
def axes_from_the_front(node: Node, build: Builder) -> Node | None:
    axis = attribute(node, "axis")
    axes = _ints(node, "axes") if axis is None else (axis,)
    if not axes or min(axes) >= 0:
        return None
    rank = known((node.output if node.op == "Unsqueeze" else node.inputs[0]).rank, "rank")
    axes = tuple(each % rank for each in axes)
    return build.like(node, axes=axes) if axis is None else build.like(node, axis=axes[0])


@STEPS.at(11, "Clip")
def limits_to_attributes(node: Node, build: Builder) -> Node | None:
    dtype = node.inputs[0].dtype
    require(dtype == dtypes.FLOAT, "its bounds are of the type float before opset 11")
    low, high = _number(node, "min"), _number(node, "max")
    require(low is None or high is None or low <= high, "its bounds cross")
    return revised(node, build, min=low, max=high)


@STEPS.at(11, "Pad")
def pads_to_attributes(node: Node, build: Builder) -> Node:
    value = _number(node, "value")
    exact = not value or np.isnan(value) or float(np.float32(value)) == value
    require(exact, "its value is of the type float before opset 11")
    return build.like(node, pads=_ints(node, "pads"), value=value)


@STEPS.at(11, "Gemm")
def with_bias(node: Node, build: Builder) -> Node | None:
    if node.input(2):
        return None
    zero = build.constant([0], known(node.inputs[0].dtype or None, "type"))
    return build.like(node, [*node.inputs[:2], zero])


@STEPS.at(11, "ScatterElements")
def to_scatter(node: Node, build: Builder) -> Value:
    require("reduction" not in node.attrs, "its reduction came with opset 16")
    return rebuilt(node, build, "Scatter")


@STEPS.at(12, "Constant")
def constant_as_tensor(node: Node, build: Builder) -> Value | None:
    tensor = node.output.tensor
    if tensor is None or "value" in node.attrs:
        return None
    return rebuilt(node, build, node.op, **dict.fromkeys(node.attrs), value=tensor)


@STEPS.at(12, "Dropout")
def dropout_for_inference(node: Node, build: Builder) -> Value | None:
    training = node.input(2)
    require(training is None or training.scalar is False, "it trains from opset 12 on")
    require(not any(mask.uses for mask in node.outputs[1:]), "its mask differs before opset 12")
    if len(node.inputs) == 1 and not node.attrs:
        return None
    return rebuilt(node, build, node.op, node.inputs[:1], seed=None, ratio=_number(node, "ratio"))


@STEPS.at(13, "Squeeze", "Unsqueeze", "ReduceSum")
@STEPS.at(18, *(op for op in facts.REDUCTIONS if op != "ReduceSum"))
def axes_to_attribute(node: Node, build: Builder) -> Node | None:
    axes = _ints(node, "axes")
    if not axes and attribute(node, "noop_with_empty_axes"):
        # It may still square each element or the like, as it does along an axis of size 1.
        single = build.Unsqueeze(node.inputs[0], axes=[0])
        return build.like(node, [single], axes=[0], keepdims=0, noop_with_empty_axes=None)
    require(axes != () or node.op in facts.REDUCTIONS, "its list of axes is empty")
    return revised(node, build, axes=axes or None, noop_with_empty_axes=None)


@STEPS.at(13, "Split")
def sizes_to_attribute(node: Node, build: Builder) -> Node | None:
    return revised(node, build, split=_ints(node, "split") or None)


@STEPS.at(13, *facts.SOFTMAXES)
def softmax_of_last_axis(node: Node, build: Builder) -> Node | Value | None:
    data, axis = node.inputs[0], attribute(node, "axis", -1)
    if is_last_that_counts(data, axis):
        return revised(node, build, axis=axis)
    swap = list(range(known(data.rank, "rank")))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    last = build.like(node, [build.Transpose(data, perm=swap)], axis=-1)
    return build.Transpose(last.output, perm=swap)


@STEPS.at(13, "QuantizeLinear", "DequantizeLinear")
def one_scale(node: Node, build: Builder) -> Node | None:
    require(node.inputs[1].shape in ((), (1,)), "it has a scale for each channel from opset 13 on")
    return revised(node, build, axis=None)


@STEPS.at(16, "RoiAlign")
def unshifted_pixels(node: Node, build: Builder) -> Node:
    unshifted = attribute(node, "coordinate_transformation_mode") == "output_half_pixel"
    require(unshifted, "it shifts by half a pixel from opset 16 on")
    return build.like(node, coordinate_transformation_mode=None)


@STEPS.at(18, "ScatterElements", "ScatterND")
def older_reductions(node: Node, _build: Builder) -> None:
    require(attribute(node, "reduction") not in ("max", "min"), "its reduction came with opset 18")


@STEPS.at(20, "ReduceMax", "ReduceMin")
def truth_as_numbers(node: Node, build: Builder) -> Value | None:
    if node.inputs[0].dtype != dtypes.BOOL:
        return None
    numbers = build.Cast(node.inputs[0], to=dtypes.INT32)
    reduced = build.like(node, [numbers, *node.inputs[1:]])
    return build.Greater(reduced.output, np.int32(0))


@STEPS.at(14, "Identity")
def copy_sequence(node: Node, build: Builder) -> Value | None:
    """It took tensors alone, so a sequence is copied by adding an entry and removing it."""
    container = node.inputs[0].container
    if container is None or not container.HasField("sequence_type"):
        return None
    entry = container.sequence_type.elem_type.tensor_type
    filler = np.zeros([dim.dim_value for dim in entry.shape.dim], dtypes.to_numpy(entry.elem_type))
    return build.SequenceErase(build.SequenceInsert(node.inputs[0], filler))


@STEPS.at(20, "DFT")
def axis_to_attribute(node: Node, build: Builder) -> Node:
    axis = _number(node, "axis")
    return build.like(node, axis=-2 if axis is None else axis)


@STEPS.at(20, "GridSample")
def sample_images(node: Node, build: Builder) -> Node | None:
    require(4 in (value.rank for value in node.inputs), "it took images alone before opset 20")
    mode, older = attribute(node, "mode"), {new: old for old, new in GRID_MODES.items()}
    return revised(node, build, mode=older.get(mode, mode))


@STEPS.at(21, "QuantizeLinear")
def type_from_zero_point(node: Node, build: Builder) -> Node | None:
    dtype = attribute(node, "output_dtype")
    if not dtype:
        return None
    data, scale = node.inputs[:2]
    zero = node.input(2)
    if zero is None:
        require(dtype in dtypes.INTEGERS, "its type came with a later opset")
        zero = build.constant(np.zeros(known(dims.static(scale.shape), "scale's shape")), dtype)
    return build.like(node, [data, scale, zero], output_dtype=None)


@STEPS.at(23, "DequantizeLinear")
def type_from_scale(node: Node, build: Builder) -> Node | None:
    is_implied = attribute(node, "output_dtype") == node.inputs[1].dtype
    return revised(node, build, output_dtype=None) if is_implied else None


@STEPS.at(28, "Mod")
def floored_integers(node: Node, _build: Builder) -> None:
    allowed = attribute(node, "fmod") or node.inputs[0].dtype in dtypes.INTEGERS
    require(allowed, "it takes floats without fmod from opset 28 on")


@STEPS.at(29, "ScatterElements", "ScatterND")
def without_mean(node: Node, _build: Builder) -> None:
    require(attribute(node, "reduction") != "mean", "its reduction came with opset 29")


@STEPS.at(29, "Gemm")
def matrices_only(node: Node, _build: Builder) -> None:
    require(node.inputs[0].rank == 2, "it took matrices alone before opset 29")


@STEPS.at(29, "HammingWindow")
def fixed_coefficients(node: Node, build: Builder) -> Node:
    same = (attribute(node, name) == np.float32(old) for name, old in HAMMING_BEFORE_29.items())
    require(all(same), "it has other coefficients before opset 29")
    return build.like(node, alpha=None, beta=None)


def _ints(node: Node, name: str) -> tuple[int, ...] | None:
    given = attribute(node, name) or facts.argument(node, name)
    return constant_ints(given, name) if isinstance(given, Value) else given


def _number(node: Node, name: str) -> Any:
    given = facts.argument(node, name)
    return None if given is None else known(given.scalar, name)
