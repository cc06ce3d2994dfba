"""Lowers the row-wise conditional, which is described at `facts.ROWWISE_IF`, to standard ONNX."""

from collections.abc import Sequence

import numpy as np

from graphopt.analysis.rows import follow_rows
from graphopt.errors import GraphoptError
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.lower_cond.branches import Lifter, branches
from graphopt.passes.lower_cond.speculation import cannot_fail, obstacle

_SCATTER_OPSET = 11


def lower_all(rewriter: Rewriter, plainly: bool) -> None:
    """`plainly` proves nothing about the sides, and so can't be refused."""
    rewriter.refresh()
    lifter = Lifter(rewriter)
    for node in rewriter.model.nodes_of(facts.ROWWISE_IF):  # inner ones come first
        if not node.alive:
            continue
        _require_lowerable(node, rewriter.model.opset)
        for side in branches(node):
            side.sort()
        if plainly:
            _scatter_rows(node, lifter, "lower_rowwise", unguarded=())
        elif _suits_where(node, rewriter) and rewriter.allows("rowwise_to_where", node):
            _select_rows(node, lifter)
        elif rewriter.allows("rowwise_to_scatter", node):
            unguarded = [side for side in branches(node) if _takes_no_rows(side, rewriter)]
            _scatter_rows(node, lifter, "rowwise_to_scatter", unguarded)
    rewriter.refresh()


def _require_lowerable(node: Node, opset: int) -> None:
    subject = f"the row-wise conditional {node.label!r}"
    if opset < _SCATTER_OPSET:
        raise GraphoptError(f"{subject} needs opset {_SCATTER_OPSET} or later")
    if node.suspect or any(len(side.outputs) != len(node.outputs) for side in branches(node)):
        raise GraphoptError(f"{subject} does not match the inputs and outputs of its sides")
    if not all(value.dtype for value in node.outputs):
        raise GraphoptError(f"{subject} has an output of unknown type")


def _suits_where(node: Node, rewriter: Rewriter) -> bool:
    target, (then, otherwise) = rewriter.target, branches(node)
    if any(obstacle(side, target) or _mixes_rows(side, rewriter) for side in (then, otherwise)):
        return False
    return all(
        target.has_kernel("Where", a.dtype) and (a.shape or ())[1:] == (b.shape or ())[1:]
        for a, b in zip(then.outputs, otherwise.outputs, strict=True)
    )


def _takes_no_rows(side: Graph, rewriter: Rewriter) -> bool:
    """Whether running it on no rows is harmless, so that it needs no If around it."""
    is_safe = all(cannot_fail(node, rewriter.target) for node in side.nodes)
    return is_safe and not _mixes_rows(side, rewriter)


def _mixes_rows(side: Graph, rewriter: Rewriter) -> bool:
    starts = {value: 0 for value in side.inputs if value.shape}
    axes = follow_rows(side, starts, rewriter.model.opset)
    return not starts or any(axes.get(value) != 0 for value in (*side.inputs, *side.outputs))


def _select_rows(node: Node, lifter: Lifter) -> None:
    """Run both sides on all rows."""
    rewriter, mask = lifter.rewriter, node.inputs[0]
    with rewriter.edit("rowwise_to_where", node) as build:
        for value in [v for side in branches(node) for v in side.values() if v.tensor is None]:
            value.name = build.model.fresh_name(value.name)  # it will hold other rows
        results = [_inline(side, node.inputs[1:], lifter) for side in branches(node)]
        masks = {mask.rank: mask}
        for old, a, b in zip(node.outputs, *results, strict=True):
            rank = old.rank or 1
            if rank not in masks:
                masks[rank] = build.Reshape(mask, shape=[-1] + [1] * (rank - 1))
            rewriter.replace(old, build.Where(masks[rank], a, b))


def _scatter_rows(node: Node, lifter: Lifter, rule: str, unguarded: Sequence[Graph]) -> None:
    """Gather each side's rows, run it on those, and scatter the results back."""
    rewriter = lifter.rewriter
    with rewriter.edit(rule, node) as build:
        mask = node.inputs[0]
        mask = mask if mask.rank == 1 else build.Reshape(mask, shape=[-1])
        picks = [build.Squeeze(build.NonZero(each), axes=[0]) for each in (mask, build.Not(mask))]
        results = []
        for side, rows in zip(branches(node), picks, strict=True):
            if side in unguarded:
                operands = [build.Gather(value, rows) for value in node.inputs[1:]]
                results.append(_inline(side, operands, lifter))
            else:
                results.append(_run_if_any(node, side, rows, rewriter, build))
        places = build.Unsqueeze(build.Concat(*picks, axis=0), axes=[1])
        for old, a, b in zip(node.outputs, *results, strict=True):
            stacked = _stack(a, b, picks, old, build)
            rewriter.replace(old, build.ScatterND(stacked, places, stacked))


def _inline(side: Graph, operands: Sequence[Value], lifter: Lifter) -> list[Value]:
    nodes = list(side.nodes)
    for inner, outer in zip(side.inputs, operands, strict=True):
        lifter.rewriter.substitute(inner, outer)
    lifter.speculate(side)
    for node in nodes:
        lifter.rewriter.analysis.infer(node)
    return list(side.outputs)


def _run_if_any(
    node: Node, side: Graph, rows: Value, rewriter: Rewriter, build: Builder
) -> list[Value]:
    """Make the side the branch of an If, whose other branch gives results of no rows."""
    with build.inside(side):
        for inner, outer in zip(side.inputs, node.inputs[1:], strict=True):
            rewriter.substitute(inner, build.Gather(outer, rows))
    side.inputs, side.declared_outputs = [], {}
    side.sort()
    node.subgraphs = tuple(graph for graph in node.subgraphs if graph is not side)
    with build.inside(Graph("no_rows", build.graph)) as idle:
        idle.sink.connect([_no_rows(value, node.inputs[1:], build) for value in node.outputs])
    return _choose(_any(rows, build), side, idle, build)


def _no_rows(like: Value, operands: Sequence[Value], build: Builder) -> Value:
    """A size that is not fixed is read from an operand that has it; failing that, it is 0."""
    sizes = (like.shape or ())[1:]
    shape = [0, *(size if isinstance(size, int) else 0 for size in sizes)]
    empty = build.Constant(value=np.zeros(shape, dtypes.to_numpy(like.dtype)))
    if dims.static(sizes) is not None:
        return empty
    homes = {size: (each, axis) for each in operands for axis, size in enumerate(each.shape or ())}
    parts = [build.ints([size]) for size in shape]
    for place, size in enumerate(sizes, 1):
        if size in homes and not isinstance(size, int):
            operand, axis = homes[size]
            parts[place] = build.Gather(build.Shape(operand), build.ints([axis]))
    return build.Reshape(empty, shape=build.Concat(*parts, axis=0))


def _stack(a: Value, b: Value, picks: Sequence[Value], like: Value, build: Builder) -> Value:
    """The rows of `a`, then those of `b`."""
    if a.shape and b.shape and like.shape and dims.static(like.shape[1:]) is not None:
        return build.Concat(a, b, axis=0)
    # A side that did not run can't know the shape of a row, so its result is left out.
    has_a, has_b = (_any(rows, build) for rows in picks)
    with build.inside(Graph("both_sides", build.graph)) as both:
        # The detour hides the ranks from shape inference, which a placeholder would upset.
        both.sink.connect([build.ConcatFromSequence(build.SequenceConstruct(a, b), axis=0)])
    with build.inside(Graph("one_side", build.graph)) as one:
        only_a, only_b = Graph("true_side", one), Graph("false_side", one)
        only_a.sink.connect([a])
        only_b.sink.connect([b])
        one.sink.connect(_choose(has_a, only_a, only_b, build))
    return _choose(build.And(has_a, has_b), both, one, build)[0]


def _any(rows: Value, build: Builder) -> Value:
    return build.Cast(build.Size(rows), to=dtypes.BOOL)


def _choose(condition: Value, then: Graph, otherwise: Graph, build: Builder) -> list[Value]:
    attrs = {"then_branch": then, "else_branch": otherwise}
    return build.node("If", [condition], attrs, outputs=len(then.outputs)).outputs
