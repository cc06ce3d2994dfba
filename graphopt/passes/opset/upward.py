"""The changes after which a node needs another spelling to do what it did in onnxruntime.

All other changes up to `schemas.NEWEST` only add types, or options whose default is the old way.
"""

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset import pooling
from graphopt.passes.opset.layout import without_allowzero
from graphopt.passes.opset.steps import (
    Steps,
    Unconvertible,
    attribute,
    has_more_outputs,
    is_last_that_counts,
    rebuilt,
    require,
    revised,
)
from graphopt.passes.reshaping import shaped_like

STEPS = Steps(pooling.UP)

# If the conversion goes on, these steps wait for the next opset. There Resize is told how to
# round, which Upsample alone knows without its scales, and Reshape can give a size of 0.
DEFERRED = {(10, "Upsample"), *((13, op) for op in facts.SOFTMAXES)}
GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
HAMMING_BEFORE_29 = {"alpha": 25 / 46, "beta": 21 / 46}
_FLOAT_MAX = float(np.finfo(np.float32).max)


def arguments_to_inputs(node: Node, build: Builder) -> Node | None:
    """The builder spells them as inputs. An empty list of axes or sizes meant none."""
    given = {name: attribute(node, name) for name in facts.MUTABLE[node.op][1]}
    if all(value is None for value in given.values()):
        return None
    optional = ("axes", "split") if node.op != "Unsqueeze" else ()
    return build.like(node, **{name: None for name in optional if given.get(name) == ()})


STEPS.update({(since, op): arguments_to_inputs for op, (since, _) in facts.MUTABLE.items()})


@STEPS.at(9, "BatchNormalization")
def drop_spatial(node: Node, build: Builder) -> Node | Value | None:
    """With spatial=0, each element of a sample is a channel."""
    if attribute(node, "spatial", 1):
        return build.like(node, spatial=None) if "spatial" in node.attrs else None
    require(not has_more_outputs(node), "it trains with spatial=0")
    data, *weights = node.inputs
    flat = [build.Flatten(data), *(build.Reshape(each, shape=[-1]) for each in weights)]
    return shaped_like(build, rebuilt(node, build, node.op, flat, spatial=None), data)


@STEPS.at(9, "Scan")
def batched_scan(_node: Node, _build: Builder) -> None:
    raise Unconvertible("it has a batch axis in opset 8 alone")


@STEPS.at(10, "Dropout")
@STEPS.at(12, "Dropout")
def dropout(node: Node, build: Builder) -> Value | None:
    mask_is_used = any(mask.uses or mask.pinned for mask in node.outputs[1:])
    require(not mask_is_used, "its mask differs between these opsets")
    ratio = attribute(node, "ratio")
    is_right = len(node.outputs) == 1 and (ratio is None or build.opset < 12)
    return None if is_right else rebuilt(node, build, node.op, ratio=ratio)


@STEPS.at(10, "Upsample")
@STEPS.at(11, "Resize")
def resize_with_modes(node: Node, build: Builder) -> Value:
    """The nearest element was found by rounding down, but up along an axis that shrinks."""

    def resize(data: Value, scales: Value, rounding: str | None) -> Value:
        inputs = [data, np.empty(0, np.float32), scales]
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return rebuilt(node, build, "Resize", inputs, **modes)

    if build.opset < 11:
        return rebuilt(node, build, "Resize")
    data, scales = node.inputs
    if attribute(node, "mode", "nearest") != "nearest":
        return resize(data, scales, None)
    factors = scales.array
    if node.op == "Upsample" or (factors is not None and (factors >= 1).all()):
        return resize(data, scales, "floor")
    if factors is not None and (factors <= 1).all():
        return resize(data, scales, "ceil")
    one = build.constant(1, dtypes.FLOAT)
    return resize(resize(data, build.Min(scales, one), "ceil"), build.Max(scales, one), "floor")


@STEPS.at(11, "Clip")
def clip_bounds(node: Node, build: Builder) -> Node | None:
    """An omitted bound was that of float32, and becomes that of the data's type."""
    dtype = node.inputs[0].dtype
    require(dtype, "the type of its data is not known")
    if dtype == dtypes.FLOAT and not node.attrs:
        return None
    low, high = (None, None) if dtype == dtypes.FLOAT else (-_FLOAT_MAX, _FLOAT_MAX)
    with np.errstate(over="ignore"):
        return build.like(node, min=attribute(node, "min", low), max=attribute(node, "max", high))


@STEPS.at(11, "Pad")
def pad_amounts(node: Node, build: Builder) -> Node:
    value = attribute(node, "value") or None
    require(value is None or node.inputs[0].dtype, "the type of its data is not known")
    with np.errstate(over="ignore"):
        return build.like(node, pads=attribute(node, "pads"), value=value)


@STEPS.at(11, "Scatter")
def rename_scatter(node: Node, build: Builder) -> Value:
    return rebuilt(node, build, "ScatterElements")


@STEPS.at(13, *facts.SOFTMAXES)
def softmax_of_one_axis(node: Node, build: Builder) -> Node | Value | None:
    """These worked on all axes from `axis` on, as if they were one."""
    data, axis = node.inputs[0], attribute(node, "axis", 1)
    if is_last_that_counts(data, axis):
        return None if "axis" in node.attrs else build.like(node, axis=axis)
    rows = build.like(node, [build.Flatten(data, axis=axis)], axis=-1)
    result = shaped_like(build, rows.output, data)
    computed = result.made_by("Reshape")
    if build.opset >= 14 or computed is None or computed.inputs[1].tensor is not None:
        return result
    return without_allowzero(build.like(computed, allowzero=1), build)


@STEPS.at(13, "Resize")
def omit_placeholders(node: Node, build: Builder) -> Node | None:
    mode = attribute(node, "coordinate_transformation_mode")
    require(mode != "tf_half_pixel_for_nn", f"its mode {mode} ends with opset 12")
    empty = [value for value in node.inputs[1:] if value.tensor and not value.tensor.size]
    inputs = [None if value in empty else value for value in node.inputs]
    return build.like(node, inputs) if empty else None


@STEPS.at(13, "MeanVarianceNormalization")
def spell_axes(node: Node, build: Builder) -> Node | None:
    """From here on, onnx's inference fails on the default."""
    return None if "axes" in node.attrs else build.like(node, axes=(0, 2, 3))


@STEPS.at(14, "BatchNormalization")
def inference_only(node: Node, build: Builder) -> Value | None:
    require(not has_more_outputs(node), "its outputs for training differ between these opsets")
    return rebuilt(node, build, node.op) if len(node.outputs) > 1 else None


@STEPS.at(16, "RoiAlign")
def keep_unshifted_pixels(node: Node, build: Builder) -> Node:
    return build.like(node, coordinate_transformation_mode="output_half_pixel")


@STEPS.at(18, "Split")
def count_outputs(node: Node, build: Builder) -> Node | None:
    return None if node.input(1) else build.like(node, num_outputs=len(node.outputs))


@STEPS.at(20, "DFT")
def keep_default_axis(node: Node, build: Builder) -> Node:
    return build.like(node, axis=attribute(node, "axis", 1))


@STEPS.at(20, "GridSample")
def rename_grid_mode(node: Node, build: Builder) -> Node | None:
    mode = GRID_MODES.get(attribute(node, "mode"))
    return build.like(node, mode=mode) if mode else None


@STEPS.at(21, "GroupNormalization")
def weights_per_channel(node: Node, build: Builder) -> Node:
    """The scale and the bias had one number for each group."""
    data, *weights = node.inputs
    require(data.dtype, "the type of its data is not known")
    groups = build.ints([attribute(node, "num_groups")])
    repeats = build.Div(build.Shape(data, start=1, end=2), groups)
    grids = [build.Expand(build.Unsqueeze(each, axes=[1]), repeats) for each in weights]
    precision = dtypes.DOUBLE if data.dtype == dtypes.DOUBLE else None
    inputs = [data, *(build.Reshape(grid, shape=[-1]) for grid in grids)]
    return build.like(node, inputs, stash_type=precision)


@STEPS.at(25, "Attention")
def heads_from_shape(node: Node, build: Builder) -> Node | None:
    """Inputs that have an axis of heads may no longer come with their number."""
    has_axis = node.inputs[0].rank == 4
    return revised(node, build, q_num_heads=None, kv_num_heads=None) if has_axis else None


@STEPS.at(29, "HammingWindow")
def keep_coefficients(node: Node, build: Builder) -> Node:
    return build.like(node, None, **HAMMING_BEFORE_29)
