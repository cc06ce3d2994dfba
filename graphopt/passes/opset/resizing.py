"""The steps down of Resize and Upsample."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset.layout import for_all_axes
from graphopt.passes.opset.spelling.parts import type_of
from graphopt.passes.opset.steps import Steps, attribute, known, rebuilt, require, revised

DOWN = Steps()

_GRID = "coordinate_transformation_mode"
_SINCE_18 = {"axes": None, "keep_aspect_ratio_policy": None}


@DOWN.at(9, "Upsample")
def scales_to_attribute(node: Node, build: Builder) -> Node:
    return build.like(node, scales=known(node.inputs[1].array, "scales").tolist())


@DOWN.at(10, "Resize")
def to_upsample(node: Node, build: Builder) -> Value:
    require((known(node.inputs[1].array, "scales") >= 1).all(), "it shrinks from opset 10 on")
    return rebuilt(node, build, "Upsample")


@DOWN.at(11, "Resize")
def without_modes(node: Node, build: Builder) -> Value:
    mode, grid = attribute(node, "mode", "nearest"), attribute(node, _GRID)
    require(mode != "cubic" and grid == "asymmetric", "its modes came with opset 11")
    require(not node.input(3), "it takes sizes from opset 11 on")
    scales = node.inputs[2]
    if mode == "nearest":
        factors = known(scales.array, "scales").tolist()
        needed = {"floor" if factor > 1 else "ceil" for factor in factors if factor != 1}
        require(needed <= {attribute(node, "nearest_mode")}, "its rounding came with opset 11")
    others = dict.fromkeys(node.attrs.keys() - {"mode"})
    return rebuilt(node, build, node.op, [node.inputs[0], scales], **others)


@DOWN.at(13, "Resize")
def with_placeholders(node: Node, build: Builder) -> Node | None:
    if node.input(1) and node.input(2):
        return None
    roi, scales = (node.input(place) or np.empty(0, np.float32) for place in (1, 2))
    return build.like(node, [node.inputs[0], roi, scales, node.input(3)])


@DOWN.at(18, "Resize")
def resize_all_axes(node: Node, build: Builder) -> Node | Value | None:
    data, listed = node.inputs[0], attribute(node, "axes")
    roi, scales, sizes = (_unless_empty(node.input(place)) for place in (1, 2, 3))
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch") if sizes else "stretch"
    if not listed and policy == "stretch":
        return revised(node, build, **_SINCE_18)
    rank = known(data.rank, "rank")
    axes = build.ints([axis % rank for axis in listed or range(rank)])
    if roi is not None and attribute(node, _GRID) == "tf_crop_and_resize":
        whole = np.array([[0] * rank, [1] * rank], dtypes.to_numpy(type_of(roi)))
        roi = for_all_axes(build, whole, axes, roi)
    else:
        roi = None
    if sizes is None:
        scales = for_all_axes(build, np.ones((1, rank), np.float32), axes, known(scales, "scales"))
        return build.like(node, [data, roi, scales], **_SINCE_18)
    if policy != "stretch":
        lengths = build.Cast(build.Gather(build.Shape(data), axes), to=dtypes.FLOAT)
        choose = build.ReduceMin if policy == "not_larger" else build.ReduceMax
        scale = choose(build.Div(build.Cast(sizes, to=dtypes.FLOAT), lengths))
        exact = build.Mul(lengths, scale)
        sizes = build.Cast(build.Add(exact, np.float32(0.5)), to=dtypes.INT64)
        if attribute(node, _GRID) not in ("align_corners", "tf_crop_and_resize"):
            return _by_one_scale(node, build, axes, scale, exact, sizes)
    sizes = build.ScatterElements(build.Shape(data), axes, sizes)
    return build.like(node, [data, roi, None, sizes], **_SINCE_18)


@DOWN.at(19, "Resize")
def older_grids(node: Node, _build: Builder) -> None:
    require(attribute(node, _GRID) != "half_pixel_symmetric", "its mode came with opset 19")


def _by_one_scale(
    node: Node, build: Builder, axes: Value, scale: Value, exact: Value, sizes: Value
) -> Value:
    """A kept aspect ratio samples by one scale, and rounds the `exact` sizes to the nearest.

    Given that scale, Resize rounds them down. Where this is too short, the last element is
    repeated first, as sampling past the edge does.
    """
    by_scale = attribute(node, _GRID, "half_pixel") in ("half_pixel", "asymmetric")
    repeats_edge = not attribute(node, "exclude_outside")
    require(by_scale and repeats_edge, "it keeps the aspect ratio in this mode from opset 18 on")
    data, rank = node.inputs[0], node.inputs[0].rank or 0
    short = build.Sub(sizes, build.Cast(exact, to=dtypes.INT64))
    step = build.Add(build.Cast(build.Reciprocal(scale), to=dtypes.INT64), build.ints(2))
    starts = build.ints(np.zeros(known(axes.array, "axes").size))
    extra = build.Concat(starts, build.Mul(short, step), axis=0)
    pads = for_all_axes(build, np.zeros((2, rank), np.int64), axes, extra)
    each = build.Expand(scale, build.Shape(axes))
    scales = for_all_axes(build, np.ones((1, rank), np.float32), axes, each)
    longer = build.like(node, [build.Pad(data, pads, mode="edge"), None, scales], **_SINCE_18)
    return build.Slice(longer.output, starts, sizes, axes)


def _unless_empty(value: Value | None) -> Value | None:
    return None if value is None or value.shape == (0,) else value
