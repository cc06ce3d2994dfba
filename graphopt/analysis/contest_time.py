"""The time of each side of a contest, with what it does to the layout of its neighbours."""

from collections.abc import Iterable, Sequence

from graphopt.analysis.channel_blocks import Blocks
from graphopt.analysis.time import Estimate
from graphopt.ir.contest import Contest
from graphopt.ir.graph import Node


def both_times(estimate: Estimate, contest: Contest) -> tuple[float, float]:
    """Of the old nodes and the new. The side that makes its neighbours slower pays for that."""
    before = Blocks(estimate.speeds, contest.new)
    after = Blocks(estimate.speeds, contest.old, contest.replaced)
    near = _affected(contest, before, after)
    nodes = (*contest.old, *contest.new, *near)
    saved = reorders(estimate, before, nodes) - reorders(estimate, after, nodes)
    saved += _total(estimate, before, near) - _total(estimate, after, near)
    old, new = _total(estimate, before, contest.old), _total(estimate, after, contest.new)
    return old + max(saved, 0), new + max(-saved, 0)


def reorders(estimate: Estimate, blocks: Blocks, nodes: Iterable[Node]) -> float:
    """To bring what these nodes read and write into blocks of channels, and out of them."""
    values = dict.fromkeys(value for node in nodes for value in (*node.inputs, *node.outputs))
    speeds, moved = estimate.speeds, filter(blocks.is_reordered, values)
    return sum(speeds.node + estimate.count(value) * speeds.reorder for value in moved)


def in_layout(estimate: Estimate, blocks: Blocks, node: Node) -> float:
    speeds = estimate.speeds
    if blocks.is_fused(node):
        return estimate.count(node.output) * estimate.rate(node) * speeds.fused_share
    if node.op in speeds.blocked_element_by_operator and blocks.runs(node):
        count = max(map(estimate.count, (node.inputs[0], node.output)))
        return speeds.node + count * speeds.blocked_element_by_operator[node.op]
    return estimate.of(node)


def _total(estimate: Estimate, blocks: Blocks, nodes: Sequence[Node]) -> float:
    return sum(in_layout(estimate, blocks, node) for node in nodes)


def _affected(contest: Contest, before: Blocks, after: Blocks) -> list[Node]:
    """The users of the results, and theirs for as long as the layouts differ."""
    found: dict[Node, None] = {}
    inside, values = before.absent | after.absent, list(contest.replaced)
    for value in values:
        for user in [user for user in value.uses if user not in inside and user not in found]:
            found[user] = None
            if before.runs(user) != after.runs(user):
                values += user.outputs
    return list(found)
