"""Simpler ways to choose between two branches."""

from graphopt.ir import dtypes
from graphopt.ir.graph import Node
from graphopt.ir.target import Target
from graphopt.passes.lower_cond.branches import Lifter, branches, is_editable
from graphopt.passes.lower_cond.speculation import WHERE_OPSET, obstacle


def why_not_where(node: Node, opset: int, target: Target) -> str | None:
    if not is_editable(node):
        return "a sparse tensor or a Gradient node holds it in place"
    then, otherwise = branches(node)
    found = obstacle(then, target) or obstacle(otherwise, target)
    if found is not None:
        return f"a branch {found}"
    for a, b in zip(then.outputs, otherwise.outputs, strict=True):
        if a.shape is None or a.shape != b.shape:
            return "its branches may give different shapes"
        if not target.has_kernel("Where", a.dtype):
            return f"{target.name} has no Where for {dtypes.name(a.dtype)}"
    return None if opset >= WHERE_OPSET else f"Where needs opset {WHERE_OPSET}"


def drop_negation(node: Node, lifter: Lifter) -> None:
    """If(Not(c), a, b) -> If(c, b, a)"""
    rewriter, negation = lifter.rewriter, node.inputs[0].made_by("Not")
    if negation is not None and rewriter.allows("swap_branches", node):
        with rewriter.edit("swap_branches", node):
            rewriter.set_inputs(node, negation.inputs)
            then, otherwise = branches(node)
            node.attrs = node.attrs | {"then_branch": otherwise, "else_branch": then}


def if_to_where(node: Node, lifter: Lifter) -> None:
    """If(c, a, b) -> Where(c, a, b), when both branches may always run."""
    rewriter = lifter.rewriter
    hindered = why_not_where(node, rewriter.model.opset, rewriter.target)
    if hindered or not rewriter.allows("if_to_where", node):
        return
    then, otherwise = branches(node)
    with rewriter.edit("if_to_where", node) as build:
        condition = node.inputs[0]
        # If takes one element of any rank, but Where would broadcast to that rank.
        if condition.rank is None or any(condition.rank > (a.rank or 0) for a in then.outputs):
            condition = build.Reshape(condition, shape=[])
        lifter.speculate(then)
        lifter.speculate(otherwise)
        for old, a, b in zip(node.outputs, then.outputs, otherwise.outputs, strict=True):
            rewriter.replace(old, build.Where(condition, a, b))
