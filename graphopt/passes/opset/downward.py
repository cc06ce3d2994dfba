"""The changes before which a node needs another spelling, or means something else.

Newer attributes, inputs and types need no step: the older schema refuses them.
"""

from typing import Any

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import OPEN_END
from graphopt.ir.tensor import Array
from graphopt.passes.opset.steps import (
    Steps,
    Unconvertible,
    attribute,
    is_last_that_counts,
    known,
    rebuilt,
    require,
)
from graphopt.passes.opset.upward import (
    GRID_MODES,
    HAMMING_BEFORE_29,
    batched_scan,
    dropout,
    windows_that_fit,
)

STEPS = Steps({(9, "Scan"): batched_scan, (10, "Dropout"): dropout})


@STEPS.at(8, "Max", "Min", "Sum", "Mean")
def without_broadcast(node: Node, _build: Builder) -> None:
    shapes = {known(value.shape, "shape") for value in node.inputs} if node.inputs[1:] else ()
    require(len(shapes) <= 1, "it broadcasts from opset 8 on")


@STEPS.at(9, "Constant")
def constant_of_floats(node: Node, build: Builder) -> Value | None:
    """A Constant node held floats alone, but an initializer holds anything."""
    tensor = node.output.tensor
    return None if tensor is None or tensor.dtype in dtypes.FLOATS else build.constant(tensor)


@STEPS.at(9, "Upsample")
def scales_to_attribute(node: Node, build: Builder) -> Node:
    return build.like(node, scales=_constant(node.inputs[1], "scales").tolist())


@STEPS.at(10, "Resize")
def to_upsample(node: Node, build: Builder) -> Value:
    require((_constant(node.inputs[1], "scales") >= 1).all(), "it shrinks from opset 10 on")
    return rebuilt(node, build, "Upsample")


@STEPS.at(10, "Slice")
def bounds_to_attributes(node: Node, build: Builder) -> Node:
    require(all(step == 1 for step in _ints(node, "steps") or ()), "it has steps from opset 10 on")
    bounds = {name: _ints(node, name) for name in ("starts", "ends", "axes")}
    return build.like(node, node.inputs[:1], **bounds)


@STEPS.at(10, "TopK")
def count_to_attribute(node: Node, build: Builder) -> Node:
    return build.like(node, k=_constant(node.inputs[1], "k").item())


@STEPS.at(10, "MaxPool")
@STEPS.at(18, "LpPool")
@STEPS.at(19, "AveragePool")
def without_dilations(node: Node, build: Builder) -> Node | None:
    windows_that_fit(node, build)
    return (
        build.like(node, dilations=None) if set(attribute(node, "dilations", ())) == {1} else None
    )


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
def limits_to_attributes(node: Node, build: Builder) -> Node:
    dtype = node.inputs[0].dtype
    require(dtype == dtypes.FLOAT, "its bounds are of the type float before opset 11")
    low, high = _number(node, "min"), _number(node, "max")
    require(low is None or high is None or low <= high, "its bounds cross")
    return build.like(node, min=low, max=high)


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


@STEPS.at(11, "Resize")
def resize_without_modes(node: Node, build: Builder) -> Value:
    mode, grid = (
        attribute(node, "mode", "nearest"),
        attribute(node, "coordinate_transformation_mode"),
    )
    require(mode != "cubic" and grid == "asymmetric", "its modes came with opset 11")
    require(not node.input(3), "it takes sizes from opset 11 on")
    scales = node.inputs[2]
    if mode == "nearest":
        factors = _constant(scales, "scales").tolist()
        needed = {"floor" if factor > 1 else "ceil" for factor in factors if factor != 1}
        require(needed <= {attribute(node, "nearest_mode")}, "its rounding came with opset 11")
    others = dict.fromkeys(node.attrs.keys() - {"mode"})
    return rebuilt(node, build, node.op, [node.inputs[0], scales], **others)


@STEPS.at(11, "ScatterElements")
def to_scatter(node: Node, build: Builder) -> Value:
    return rebuilt(node, build, "Scatter")


@STEPS.at(12, "Constant")
def constant_as_tensor(node: Node, build: Builder) -> Value | None:
    tensor = node.output.tensor
    if tensor is None or "value" in node.attrs:
        return None
    return rebuilt(node, build, node.op, **dict.fromkeys(node.attrs), value=tensor)


@STEPS.at(12, "Dropout")
def dropout_for_inference(node: Node, build: Builder) -> Value:
    training = node.input(2)
    require(training is None or training.scalar is False, "it trains from opset 12 on")
    require(not any(mask.uses for mask in node.outputs[1:]), "its mask differs before opset 12")
    return rebuilt(node, build, node.op, node.inputs[:1], seed=None, ratio=_number(node, "ratio"))


@STEPS.at(13, "Squeeze", "Unsqueeze", "ReduceSum")
@STEPS.at(18, *(op for op in facts.REDUCTIONS if op != "ReduceSum"))
def axes_to_attribute(node: Node, build: Builder) -> Node:
    axes = _ints(node, "axes")
    require(axes or not attribute(node, "noop_with_empty_axes"), "it reduces no axis")
    require(axes != () or node.op in facts.REDUCTIONS, "its list of axes is empty")
    return build.like(node, axes=axes or None, noop_with_empty_axes=None)


@STEPS.at(13, "Split")
def sizes_to_attribute(node: Node, build: Builder) -> Node:
    return build.like(node, split=_ints(node, "split") or None)


@STEPS.at(13, *facts.SOFTMAXES)
def softmax_of_last_axis(node: Node, build: Builder) -> Node | Value:
    data, axis = node.inputs[0], attribute(node, "axis", -1)
    if is_last_that_counts(data, axis):
        return build.like(node, axis=axis)
    swap = list(range(known(data.rank, "rank")))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    last = build.like(node, [build.Transpose(data, perm=swap)], axis=-1)
    return build.Transpose(last.output, perm=swap)


@STEPS.at(13, "Resize")
def with_placeholders(node: Node, build: Builder) -> Node:
    roi, scales = (node.input(place) or np.empty(0, np.float32) for place in (1, 2))
    return build.like(node, [node.inputs[0], roi, scales, node.input(3)])


@STEPS.at(13, "QuantizeLinear", "DequantizeLinear")
def one_scale(node: Node, build: Builder) -> Node:
    require(node.inputs[1].shape in ((), (1,)), "it has a scale for each channel from opset 13 on")
    return build.like(node, axis=None)


@STEPS.at(14, "Reshape")
def without_allowzero(node: Node, build: Builder) -> Node | None:
    if not attribute(node, "allowzero"):
        return None
    require(_constant(node.inputs[1], "shape").all(), "it takes a size of 0 from opset 14 on")
    return build.like(node, allowzero=None)


@STEPS.at(15, "Shape")
def whole_shape(node: Node, build: Builder) -> Value | None:
    start, end = attribute(node, "start", 0), attribute(node, "end", OPEN_END[1])
    if (start, end) == (0, OPEN_END[1]):
        return None
    return build.Slice(build.Shape(node.inputs[0]), starts=[start], ends=[end])


@STEPS.at(16, "RoiAlign")
def unshifted_pixels(node: Node, build: Builder) -> Node:
    unshifted = attribute(node, "coordinate_transformation_mode") == "output_half_pixel"
    require(unshifted, "it shifts by half a pixel from opset 16 on")
    return build.like(node, coordinate_transformation_mode=None)


@STEPS.at(18, "Split")
def without_num_outputs(node: Node, build: Builder) -> Node | None:
    """The last part could not be shorter, unless the sizes were given."""
    count, shape = attribute(node, "num_outputs"), node.inputs[0].shape
    if count is None:
        return None
    size = shape and shape[attribute(node, "axis", 0)]
    if not isinstance(size, int):
        raise Unconvertible("it may split unevenly")
    part = -(-size // count)
    sizes = [part] * (count - 1) + [size - part * (count - 1)]
    return build.like(node, num_outputs=None, split=sizes if size % count else None)


@STEPS.at(18, "ScatterElements", "ScatterND")
def older_reductions(node: Node, _build: Builder) -> None:
    require(attribute(node, "reduction") not in ("max", "min"), "its reduction came with opset 18")


@STEPS.at(19, "Pad", "Resize")
def older_modes(node: Node, _build: Builder) -> None:
    modes = {attribute(node, "mode"), attribute(node, "coordinate_transformation_mode")}
    require(not modes & {"wrap", "half_pixel_symmetric"}, "its mode came with opset 19")


@STEPS.at(20, "DFT")
def axis_to_attribute(node: Node, build: Builder) -> Node:
    axis = _number(node, "axis")
    return build.like(node, axis=-2 if axis is None else axis)


@STEPS.at(20, "GridSample")
def sample_images(node: Node, build: Builder) -> Node:
    require(4 in (value.rank for value in node.inputs), "it took images alone before opset 20")
    mode, older = attribute(node, "mode"), {new: old for old, new in GRID_MODES.items()}
    return build.like(node, mode=older.get(mode, mode))


@STEPS.at(21, "GroupNormalization")
def weights_per_group(_node: Node, _build: Builder) -> None:
    raise Unconvertible("it has weights for each channel from opset 21 on")


@STEPS.at(22, "MaxPool", "AveragePool")
def windows_on_data(node: Node, _build: Builder) -> None:
    """Before, a window that starts in the padding counted toward the output's size."""
    kernel = attribute(node, "kernel_shape")
    strides, dilations = (attribute(node, name, 1) for name in ("strides", "dilations"))
    ends = np.array(attribute(node, "pads", ())[len(kernel) :] or 0)
    on_data = (ends + strides <= (np.array(kernel) - 1) * dilations + 1).all()
    require(on_data or not attribute(node, "ceil_mode"), "a window may start in its padding")


@STEPS.at(24, "Attention")
@STEPS.at(25, "Attention")
def whole_mask(node: Node, _build: Builder) -> None:
    if (mask := node.input(3)) is not None:
        past = node.input(4)
        keys = known(node.inputs[1].shape, "shape")[-2] + (
            known(past.shape, "shape")[2] if past else 0
        )
        require(known(mask.shape, "shape")[-1:] == (keys,), "its mask may be shorter than its keys")


@STEPS.at(28, "Mod")
def floored_integers(node: Node, _build: Builder) -> None:
    allowed = attribute(node, "fmod") or node.inputs[0].dtype in dtypes.INTEGERS
    require(allowed, "it takes floats without fmod from opset 28 on")


@STEPS.at(29, "Gemm")
def matrices_only(node: Node, _build: Builder) -> None:
    require(node.inputs[0].rank == 2, "it took matrices alone before opset 29")


@STEPS.at(29, "HammingWindow")
def fixed_coefficients(node: Node, build: Builder) -> Node:
    same = (attribute(node, name) == np.float32(old) for name, old in HAMMING_BEFORE_29.items())
    require(all(same), "it has other coefficients before opset 29")
    return build.like(node, alpha=None, beta=None)


def _constant(value: Value, name: str) -> Array:
    array: Array = known(value.array, name)
    return array


def _ints(node: Node, name: str) -> tuple[int, ...] | None:
    given = attribute(node, name) or facts.argument(node, name)
    return tuple(_constant(given, name).ravel().tolist()) if isinstance(given, Value) else given


def _number(node: Node, name: str) -> Any:
    given = facts.argument(node, name)
    return None if given is None else known(given.scalar, name)
