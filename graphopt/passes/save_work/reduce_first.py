"""Averages or sums rows before a linear layer, not after it."""

from graphopt.analysis.rounding import rounding_matters
from graphopt.analysis.rows import rows_behind
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule

_LINEAR = ("MatMul", "Gemm", "Conv", "BatchNormalization", "Add", "Sub", "Mul", "Div")


@rule("ReduceMean", "ReduceSum", "GlobalAveragePool", "AveragePool", if_faster=True)
def reduce_first(node: Node, build: Builder) -> Value | None:
    """ReduceMean(MatMul(x, w) + b) -> MatMul(ReduceMean(x), w) + b"""
    axes = _reduced_axes(node) if node.inputs[0].only_made_by(*_LINEAR) else None
    if not axes or node.output.dtype not in (dtypes.FLOAT, dtypes.DOUBLE):
        return None
    # A sum would count a shift once for each row, and a mean of no rows would gain one.
    is_filled = all(dims.positive((node.inputs[0].shape or ())[axis]) for axis in axes)
    may_shift = node.op != "ReduceSum" and (is_filled or node.op == "AveragePool")
    steps, source = [], node.inputs[0]
    while (step := _linear_step(source, axes, may_shift, build.opset)) is not None:
        steps.append(step)
        source = step[0].inputs[step[1]]
    if not any(layer.op in facts.PRODUCTS for layer, _ in steps):
        return None
    if rounding_matters(node.output, build):
        return None
    keeps = node.attrs.get("keepdims", 1) or all(_needs_no_axis(*step, axes) for step in steps)
    result = build.like(
        node, [source, *node.inputs[1:]], **({} if keeps else {"keepdims": 1})
    ).output
    for layer, place in reversed(steps):
        inputs = [result if index == place else value for index, value in enumerate(layer.inputs)]
        result = build.like(layer, inputs).output
    return result if keeps else build.Squeeze(result, axes=axes)


def _reduced_axes(node: Node) -> list[int] | None:
    rank = node.inputs[0].rank or 0
    if node.op in facts.REDUCTIONS:
        return sorted({axis % rank for axis in facts.ints(node, "axes") or ()}) if rank else None
    # Padding that is counted would water a shift down.
    return None if node.attrs.get("count_include_pad") and _pads(node) else list(range(2, rank))


def _pads(pool: Node) -> bool:
    attrs = pool.attrs
    return any(
        (*attrs.get("pads", ()), attrs.get("ceil_mode"), "SAME" in attrs.get("auto_pad", ""))
    )


def _linear_step(
    value: Value, axes: list[int], may_shift: bool, opset: int
) -> tuple[Node, int] | None:
    """The node that does the same to each row, with constants alone, and the place of its data."""
    node = value.only_made_by(*_LINEAR)
    places = (
        [i for i, given in enumerate(node.inputs) if given.name and not given.tensor]
        if node
        else []
    )
    if node is None or len(places) != 1 or node.inputs[places[0]].rank != value.rank:
        return None
    if places[0] and node.op not in ("Add", "Sub", "Mul"):
        return None
    shifts = node.op in ("Add", "Sub") or node.input(2) is not None
    is_row_wise = all(rows_behind(node, axis, opset) == {places[0]: axis} for axis in axes)
    return (node, places[0]) if is_row_wise and (may_shift or not shifts) else None


def _needs_no_axis(layer: Node, place: int, axes: list[int]) -> bool:
    """Whether it works just as well once the reduction has dropped its axes."""
    behind, other = (layer.output.rank or 0) - 1 - axes[-1], layer.inputs[1 - place].rank or 0
    if layer.op == "MatMul":
        return other == 2
    return layer.op in facts.ELEMENTWISE and other <= behind
