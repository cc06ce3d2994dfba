"""The steps of the pooling operators."""

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.opset.spelling.parts import type_of
from graphopt.passes.opset.steps import Steps, attribute, require, revised

UP, DOWN = Steps(), Steps()


@UP.at(19, "AveragePool")
def keep_whole_divisor(node: Node, build: Builder) -> Value | None:
    """onnxruntime takes a window that is larger than its padded input.

    It divided by the whole window, and from here on by the part that lies on the input.
    """
    share = _share_on_input(node, build)
    return share and build.Mul(build.like(node).output, share)


@DOWN.at(19, "AveragePool")
def keep_partial_divisor(node: Node, build: Builder) -> Node | Value | None:
    share, plain = _share_on_input(node, build), without_dilations(node, build)
    return plain if share is None else build.Div((plain or build.like(node)).output, share)


@DOWN.at(10, "MaxPool")
@DOWN.at(18, "LpPool")
def without_dilations(node: Node, build: Builder) -> Node | None:
    is_dense = set(attribute(node, "dilations", ())) <= {1}
    return revised(node, build, dilations=None) if is_dense else None


@DOWN.at(22, "MaxPool", "AveragePool")
def windows_on_data(node: Node, _build: Builder) -> None:
    """Before, a window that starts in the padding counted toward the output's size."""
    kernel = attribute(node, "kernel_shape")
    strides, dilations = (attribute(node, name, 1) for name in ("strides", "dilations"))
    ends = np.array(attribute(node, "pads", ())[len(kernel) :] or 0)
    on_data = (ends + strides <= (np.array(kernel) - 1) * dilations + 1).all()
    require(on_data or not attribute(node, "ceil_mode"), "a window may start in its padding")


def _share_on_input(node: Node, build: Builder) -> Value | None:
    """How much of a window the padded input fills. None if it can't matter."""
    data, kernel = node.inputs[0], attribute(node, "kernel_shape")
    is_covered = attribute(node, "auto_pad", "").startswith("SAME") or attribute(node, "ceil_mode")
    if is_covered or not attribute(node, "count_include_pad"):
        return None
    padding = np.reshape(attribute(node, "pads") or [0, 0] * len(kernel), (2, -1)).sum(0)
    strides = attribute(node, "strides") or [1] * len(kernel)
    sizes = data.shape[2:] if data.shape else [0] * len(kernel)
    # With a stride of 1, a window that is too large gives no output at all.
    if all(
        stride == 1 or needed <= 1 or dims.at_least(size, needed)
        for size, needed, stride in zip(sizes, (kernel - padding).tolist(), strides, strict=False)
    ):
        return None
    lengths = build.Gather(build.Shape(data), build.ints(range(2, 2 + len(kernel))))
    padded = build.Add(build.Cast(lengths, to=dtypes.FLOAT), padding.astype(np.float32))
    shares = build.Min(build.Div(padded, np.float32(kernel)), np.ones(len(kernel), np.float32))
    return build.cast(build.ReduceProd(shares, keepdims=0), type_of(data))
