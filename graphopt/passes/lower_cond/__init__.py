"""The `lower-cond` pass: fewer and smaller Ifs, and standard ONNX for the row-wise conditional."""

from dataclasses import asdict

from graphopt.ir import facts
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Pass, Remarks
from graphopt.passes.lower_cond import rowwise, sharing
from graphopt.passes.lower_cond.branches import Lifter, is_editable
from graphopt.passes.lower_cond.explain import Conditional, conditionals
from graphopt.passes.lower_cond.inlining import Inliner
from graphopt.passes.lower_cond.selection import drop_negation, if_to_where
from graphopt.targets import target_for

__all__ = ["PASS", "Conditional", "conditionals", "lower_rowwise"]

_MAX_NOTES = 5
_EDITS = (
    "inline_decided_if drop_failing_branch swap_branches hoist_shared_node drop_if_output "
    "if_to_where sink_shared_node rowwise_to_where rowwise_to_scatter"
)
_SHRINKING = (
    drop_negation,
    sharing.hoist_shared_nodes,
    sharing.forward_shared_outputs,
    if_to_where,
    sharing.sink_shared_nodes,
)


def lower_rowwise(rewriter: Rewriter, _options: Options) -> None:
    """Lower what the pass has left, in the plainest way, so that the model is standard ONNX."""
    if rewriter.model.nodes_of(facts.ROWWISE_IF):
        rowwise.lower_all(rewriter, plainly=True)
    rewriter.drop_import(facts.OWN_DOMAIN)


def _run(rewriter: Rewriter, _options: Options) -> None:
    model = rewriter.model
    present = {node.op for node in model.nodes_of("If", facts.ROWWISE_IF)}
    if facts.ROWWISE_IF in present:
        rowwise.lower_all(rewriter, plainly=False)
    if "If" not in present:
        return
    edits, lifter = len(rewriter.log.edits), Lifter(rewriter)
    model.sort()
    inliner = Inliner(lifter)
    for graph in model.roots():
        inliner.sweep(graph.nodes)
    if inliner.edited:
        model.sort()
    for node in model.nodes_of("If"):  # inner ones first
        for step in _SHRINKING:
            # After inlining, `simplify` has work in the branches that sinking would split up.
            waits = inliner.edited and step is sharing.sink_shared_nodes
            if node.alive and not node.is_unused and is_editable(node) and not waits:
                for graph in node.subgraphs:
                    graph.sort()
                step(node, lifter)
    if len(rewriter.log.edits) > edits:
        rewriter.refresh()


def _remarks(model: Model, options: Options) -> Remarks:
    left = conditionals(model, target_for(options))
    notes = [
        f"the If {each.node!r} stays: {each.reason}"
        + (f"; {each.pin} would remove it" if each.pin else "")
        for each in left[:_MAX_NOTES]
    ]
    if len(left) > _MAX_NOTES:
        notes.append(f"{len(left) - _MAX_NOTES} more Ifs stay; `graphopt inspect` says why")
    return Remarks(notes, details={"conditionals": [asdict(each) for each in left]})


PASS = Pass(
    "lower-cond",
    "Inline Ifs that go one way, share what branches have in common, and make cheap ones Where",
    _run,
    _remarks,
    rules=_EDITS.split(),
)
