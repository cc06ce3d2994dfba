"""Moves what both branches of an If compute out of it: to before it, or to after it."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from itertools import islice

from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.shapes.common import Type
from graphopt.ir.target import Fusion, Target
from graphopt.passes.lower_cond.branches import Lifter, branches
from graphopt.passes.simplify.sharing import operator_key

_SAMPLE = 64  # bytes
_FEW_STEPS = 32  # values


def hoist_shared_nodes(node: Node, lifter: Lifter) -> None:
    """Whichever branch is taken runs such a node, so it may as well run first."""
    rewriter = lifter.rewriter
    then, otherwise = branches(node)
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for other in filter(_is_movable, otherwise.nodes):
        alike[_outline(other)].append(other)
    for mine in list(then.nodes):
        if not mine.alive or not _is_movable(mine):
            continue
        if any(value.graph is then and value.tensor is None for value in mine.inputs):
            continue
        outers = [v for v in mine.inputs if v.tensor is None and v is not ABSENT]
        if not outers:
            continue
        # Many Ifs may read one value, and a branch may be long.
        pools: list[Collection[Node]] = [alike[_outline(mine)], *(v.uses for v in outers)]
        rivals = (other for other in min(pools, key=len) if other in otherwise.nodes)
        twin = next((other for other in rivals if _computes_the_same(mine, other)), None)
        if twin is None or not rewriter.allows("hoist_shared_node", mine):
            continue
        with rewriter.edit("hoist_shared_node", mine):
            _lift_constants(mine, lifter)
            lifter.lift(mine)
            for kept, dropped in zip(mine.outputs, twin.outputs, strict=True):
                kept.declared = None
                rewriter.substitute(dropped, kept)


def forward_shared_outputs(node: Node, lifter: Lifter) -> None:
    """An output that is the same either way, or that nothing reads, leaves the If."""
    rewriter = lifter.rewriter
    then, otherwise = branches(node)
    for index, old in enumerate(node.outputs):
        if not old.uses:
            continue
        a, b = (side.outputs[index].behind("Identity") for side in (then, otherwise))
        if _holds_the_same(a, b) and rewriter.allows("drop_if_output", old):
            with rewriter.edit("drop_if_output", old):
                if a.graph is then:
                    lifter.lift(a.producer or a)
                rewriter.replace(old, a)
    idle = [old for old in node.outputs if not old.uses and rewriter.allows("drop_if_output", old)]
    if node.alive and idle:
        with rewriter.edit("drop_if_output", idle[0]):
            _drop_outputs(node, set(idle), rewriter)


def sink_shared_nodes(node: Node, lifter: Lifter) -> None:
    """If(c, f(a), f(b)) -> f(If(c, a, b))"""
    index = 0
    # Each step goes through all the outputs, which is too slow for very many.
    while node.alive and not node.is_wide and index < len(node.outputs):
        index = 0 if _sink(node, index, lifter) else index + 1


def _sink(node: Node, index: int, lifter: Lifter) -> bool:
    rewriter, old = lifter.rewriter, node.outputs[index]
    then, otherwise = branches(node)
    mine, twin = (_last_step(side, index, rewriter.target) for side in (then, otherwise))
    if mine is None or twin is None or operator_key(mine) != operator_key(twin):
        return False
    inputs = list(zip(mine.inputs, twin.inputs, strict=True))
    differing = {(a, b): None for a, b in inputs if not _holds_the_same(a, b)}
    results = dict(
        zip(zip(then.outputs, otherwise.outputs, strict=True), node.outputs, strict=True)
    )
    fresh = [pair for pair in differing if pair not in results]
    if not differing or not all(_can_leave(*pair, node) for pair in fresh):
        return False
    # A runtime prepares a layer's weights as it loads the model, but not those that an If chooses.
    if Trait.LAYER in facts.traits(mine.op) and any(
        _is_fixed(v) for pair in differing for v in pair
    ):
        return False
    if any(len({pair[side] for pair in fresh}) < len(fresh) for side in (0, 1)):
        return False
    if not rewriter.allows("sink_shared_node", old):
        return False
    with rewriter.edit("sink_shared_node", old) as build:
        rewriter.set_inputs(node, node.inputs)
        for a, b in fresh:
            results[a, b] = node.add_output(rewriter.model.fresh_name(old.name))
            sizes = [
                x if x == y else None for x, y in zip(a.shape or (), b.shape or (), strict=True)
            ]
            rewriter.analysis.settle(results[a, b], Type(a.dtype, sizes))
            rewriter.set_inputs(then.sink, [*then.outputs, a])
            rewriter.set_inputs(otherwise.sink, [*otherwise.outputs, b])
        _lift_constants(mine, lifter)
        after = build.like(mine, [results[a, b] if (a, b) in differing else a for a, b in inputs])
        rewriter.replace(old, after.output)
        _drop_outputs(node, {old}, rewriter)
    lifter.name_apart(after)
    return True


def _last_step(branch: Graph, index: int, target: Target) -> Node | None:
    """The node that makes this output and nothing else, if no fusion needs it in the branch."""
    value = branch.outputs[index]
    node = value.producer
    if node is None or node.graph is not branch or value.uses != {branch.sink: 1}:
        return None
    if len(node.outputs) != 1 or not _is_movable(node):
        return None
    # Arithmetic may be the end of a pattern that `fuse` looks for, such as a Gelu.
    arithmetic = Trait.ELEMENTWISE in facts.traits(node.op) and len(node.inputs) > 1
    follows_layer = any(each.made_by(*facts.PRODUCTS, "BatchNormalization") for each in node.inputs)
    return None if arithmetic or (follows_layer and target.fuses(Fusion.LAYER_WITH_NEXT)) else node


def _is_fixed(value: Value) -> bool:
    """Whether it follows from constants alone, within a few steps."""
    reached = [value]
    for each in islice(reached, _FEW_STEPS):
        if each.tensor is None and each is not ABSENT:
            if each.producer is None or each.producer.subgraphs:
                return False
            reached += each.producer.inputs
    return len(reached) <= _FEW_STEPS


def _can_leave(a: Value, b: Value, node: Node) -> bool:
    """Whether the pair can be a new output of the If, with no copy made and no shape lost."""
    for value, side in zip((a, b), branches(node), strict=True):
        if value.graph is not side or value.tensor is not None or value.is_output:
            return False
    if a.shape is None or b.shape is None or a.dtype != b.dtype or a.elements is not None:
        return False
    fixed = [[size if isinstance(size, int) else None for size in v.shape or ()] for v in (a, b)]
    return fixed[0] == fixed[1]


def _drop_outputs(node: Node, dropped: set[Value], rewriter: Rewriter) -> None:
    rewriter.set_inputs(node, node.inputs)
    kept = [index for index, value in enumerate(node.outputs) if value not in dropped]
    if kept:
        node.outputs = [node.outputs[index] for index in kept]
        for value in dropped:
            value.producer = None
        for side in branches(node):
            rewriter.set_inputs(side.sink, [side.outputs[index] for index in kept])
    rewriter.release(*node.outputs)


def _lift_constants(node: Node, lifter: Lifter) -> None:
    for value in node.inputs:
        if value.tensor is not None and value.graph is node.graph:
            lifter.lift(value.producer or value)


def _is_movable(node: Node) -> bool:
    if node.suspect or node.subgraphs or node.is_unused or node.op in ("Constant", "Identity"):
        return False
    return facts.is_deterministic(node)


def _computes_the_same(a: Node, b: Node) -> bool:
    same = _is_movable(b) and operator_key(a) == operator_key(b)
    return same and all(map(_holds_the_same, a.inputs, b.inputs))


def _outline(node: Node) -> Hashable:
    """Equal for nodes that compute the same, and found without reading whole weights."""
    return operator_key(node), *(v.tensor and v.tensor.head(_SAMPLE) for v in node.inputs)


def _holds_the_same(a: Value, b: Value) -> bool:
    if a is b or a.tensor is None or b.tensor is None:
        return a is b
    return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tensor.digest() == b.tensor.digest()
