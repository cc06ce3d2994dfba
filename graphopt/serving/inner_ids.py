"""For a lookup in a subgraph, computes in the main graph all the ids that it may read.

Rows can't be fetched in the middle of an If or a Loop, so they are fetched before it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Graph, Node, Value


def possible_ids(ids: Value, build: Builder) -> Value:
    """`build` is at the main graph, and the model is sorted."""
    if all(graph.owner and graph.owner.op == "If" for graph in _nesting(ids.graph)):
        return _out_of_branches(ids, build)
    node, body = ids.producer, ids.graph
    if ids.tensor is not None:
        return build.constant(ids.tensor)
    if node is None and body.owner is not None and body.owner.op == "Scan":
        place = body.inputs.index(ids) - len(body.inputs)
        if -place <= body.owner.attrs["num_scan_inputs"]:
            return possible_ids(body.owner.inputs[place], build)
    if node is not None and Trait.MOVES_DATA in facts.traits(node.op):
        return possible_ids(node.inputs[0], build)
    # Arithmetic on some of the ids gives some of what it gives on all.
    steps = _steps_to([ids], _maps_each_id)
    operands = {value: None for step in steps for value in step.inputs if value is not ABSENT}
    varying = [value for value in operands if value.producer not in steps and value.scalar is None]
    if len(varying) != 1:
        raise GraphoptError("its ids are made step by step inside a loop")
    copies = {varying[0]: possible_ids(varying[0], build)}
    for step in steps:
        _copy(step, copies, build)
    return copies[ids]


def _maps_each_id(node: Node) -> bool:
    may_trap = node.op in ("Div", "Mod") and node.inputs[1].tensor is None
    return Trait.ELEMENTWISE in facts.traits(node.op) and not may_trap


def _out_of_branches(ids: Value, build: Builder) -> Value:
    """Copies of the enclosing Ifs that compute the ids alone, or none if not taken."""
    main, branches = build.graph, _nesting(ids.graph)
    owners = [branch.owner for branch in branches if branch.owner is not None]
    mirrors, outer = {main: main}, main
    for branch in reversed(branches):
        outer = mirrors[branch] = Graph("ids", outer)
    copies: dict[Value, Value] = {}
    wanted = [ids, *(owner.inputs[0] for owner in owners)]
    for node in _steps_to(wanted, lambda node: node.graph is not main):
        if node.subgraphs or not facts.is_deterministic(node):
            raise GraphoptError(f"its ids come from a {node.op} node inside an If")
        build.graph = mirrors[node.graph]
        _copy(node, copies, build)
    found = ids
    for branch, owner in zip(branches, owners, strict=True):
        taken = build.graph = mirrors[branch]
        flat = build.Reshape(_copy_of(found, copies, build), shape=[-1])
        taken.sink.connect([build.Cast(flat, to=dtypes.INT64)])
        skipped = build.graph = Graph("no_ids", taken.parent)
        skipped.sink.connect([build.Constant(value=np.zeros(0, np.int64))])
        sides = (taken, skipped) if branch is owner.attrs["then_branch"] else (skipped, taken)
        build.graph = mirrors[owner.graph]
        condition = _copy_of(owner.inputs[0], copies, build)
        found = build.If(condition, then_branch=sides[0], else_branch=sides[1])
    return found


def _nesting(graph: Graph) -> list[Graph]:
    """This graph and those around it, without the main one."""
    return graph.scopes()[:-1]


def _steps_to(values: Sequence[Value], belongs: Callable[[Node], bool]) -> list[Node]:
    """In order, the nodes that lead to the values, back to the first that don't belong."""
    found: dict[Node, None] = {}
    work = list(values)
    while work:
        value = work.pop()
        node = value.producer
        if node is not None and value.tensor is None and node not in found and belongs(node):
            found[node] = None
            work += node.inputs
    return sorted(found, key=lambda node: node.position)


def _copy(node: Node, copies: dict[Value, Value], build: Builder) -> None:
    inputs = [_copy_of(value, copies, build) for value in node.inputs]
    copies.update(zip(node.outputs, build.like(node, inputs).outputs, strict=True))


def _copy_of(value: Value, copies: dict[Value, Value], build: Builder) -> Value:
    if value.tensor is not None and not build.graph.sees(value.graph):
        return build.constant(value.tensor)
    return copies.get(value, value)
