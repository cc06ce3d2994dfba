"""Makes a runtime settle ties as the specification does: among scores, and at a threshold."""

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.target import Quirk
from graphopt.options import Options
from graphopt.passes.opset.spelling.parts import places_along, size_of

_RULE = "settle_ties"
_FIRST_OPSET = 11
_MOST_RANKED = 46340  # its square fits the 32 bits in which OpenVINO computes


def settle_ties(rewriter: Rewriter, _options: Options) -> None:
    """Only in a converted program. An ONNX model settles its ties there as it always did."""
    model, target = rewriter.model, rewriter.target
    if not model.from_paddle or model.opset < _FIRST_OPSET:
        return
    for node in list(model.walk()):
        if target.has(Quirk.TOP_K_ORDERS_TIES_FREELY) and _ranks_floats(node):
            respell = _in_order
        elif target.has(Quirk.SUPPRESSES_AT_THRESHOLD) and _has_threshold(node):
            respell = _above_threshold
        else:
            continue
        if rewriter.allows(_RULE, node):
            with rewriter.edit(_RULE, node) as build:
                for old, new in zip(node.outputs, respell(node, build), strict=True):
                    rewriter.replace(old, new)


def _has_threshold(node: Node) -> bool:
    given = node.input(3) if node.op == "NonMaxSuppression" else None
    return given is not None and given.scalar is not None and given.scalar < 1


def _above_threshold(node: Node, build: Builder) -> list[Value]:
    """The next float, unless that is so small that it counts as 0."""
    threshold = np.nextafter(np.float32(node.inputs[3].scalar), np.float32(1))
    inputs = [*node.inputs[:3], np.array([max(threshold, 1e-30)], np.float32), *node.inputs[4:]]
    return build.like(node, inputs).outputs


def _ranks_floats(node: Node) -> bool:
    if node.op != "TopK" or node.suspect or not node.outputs[1].uses:
        return False
    return node.inputs[0].dtype in dtypes.FLOATS and bool(node.inputs[0].rank)


def _in_order(node: Node, build: Builder) -> list[Value]:
    """The runtime finds the right values. The places come from sorting keys that never tie."""
    x, k = node.inputs
    rank, largest = x.rank or 0, node.attrs.get("largest", 1)
    axis = node.attrs.get("axis", -1) % rank

    def top(keys: Value, largest: int = 0) -> list[Value]:
        return build.node("TopK", [keys, k], {"axis": axis, "largest": largest}, outputs=2).outputs

    def cut(value: Value, start: int, end: int) -> Value:
        return build.Slice(value, starts=[start], ends=[end], axes=[axis])

    # All that beat the last value are in, and then the first of those that equal it.
    values = top(x, largest)[0]
    padded = build.Concat(cut(x, 0, 1), values, axis=axis)
    last, size = cut(padded, -1, 2**31 - 1), size_of(build, x, axis)
    places = build.Reshape(places_along(build, x, axis), shape=[-1, *[1] * (rank - 1 - axis)])
    is_better = build.Greater(x, last) if largest else build.Less(x, last)
    later = build.Add(places, size)
    others = build.Where(build.Equal(x, last), later, build.Add(later, size))
    chosen = top(build.Where(is_better, places, others))[1]

    # Each run of equal values gets a number, and is sorted by place.
    order = top(build.GatherElements(x, chosen, axis=axis), largest)[1]
    is_new = build.Not(build.Equal(values, cut(padded, 0, -1)))
    runs = build.CumSum(build.Cast(is_new, to=dtypes.INT64), build.ints(axis))
    fits = build.Less(k, build.ints(_MOST_RANKED))
    keys = build.Where(fits, build.Add(build.Mul(runs, k), order), runs)
    order = build.GatherElements(order, top(keys)[1], axis=axis)
    return [values, build.GatherElements(chosen, order, axis=axis)]
