"""Cuts a dense model where rows must be fetched, so that no node runs twice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphopt.errors import GraphoptError
from graphopt.ir.graph import ABSENT, Graph, Model, Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.serving.manifest import NoiseSite


@dataclass(frozen=True)
class Stage:
    graph: Graph  # a view of the model's nodes; it reads inputs and results of earlier stages
    ports: list[NoiseSite]  # whose rows are fetched after it has run


def plan_stages(model: Model, ports: Sequence[NoiseSite]) -> list[Stage]:
    """The model must be sorted and inferred. The last stage takes every input, to check it."""
    main = model.graph
    values = {value.name: value for value in main.values()}
    left = {node: None for node in main.nodes if not _is_constant(node)}
    waiting, stages = list(ports), []
    while waiting:
        blocked = {values[name] for port in waiting for name in port.inputs}
        for node in left:
            if not blocked.isdisjoint(node.reads()):
                blocked.update(node.outputs)
        ready = [port for port in waiting if values[port.ids] not in blocked]
        late = {port.table for port in waiting if port not in ready}
        # A table is fetched once, unless some of its ids follow from its own rows.
        batch = [port for port in ready if port.table not in late] or ready
        if not batch:
            raise GraphoptError("the ids of a lookup depend on its own rows")
        waiting = [port for port in waiting if port not in batch]
        needed = needed_nodes((values[port.ids] for port in batch), whole_subgraphs=True)
        nodes = [node for node in left if node in needed]
        for node in nodes:
            del left[node]
        read_later = {value for node in (*left, main.sink) for value in node.reads()}
        results = [value for node in nodes for value in node.outputs if value in read_later]
        stages.append(Stage(_view(main, nodes, [], results), batch))
    results = [value for value in main.outputs if not _is_passed_on(value, left)]
    return [*stages, Stage(_view(main, list(left), main.inputs, results), [])]


def _view(main: Graph, nodes: list[Node], inputs: Iterable[Value], results: list[Value]) -> Graph:
    members = dict.fromkeys(nodes)
    read = dict.fromkeys([*inputs, *(v for node in nodes for v in node.reads()), *results])
    read.pop(ABSENT, None)
    view, given = Graph(main.name), set(main.inputs)
    view.inputs = [value for value in read if value in given or _is_passed_on(value, members)]
    for value in view.inputs:
        if value not in given and not value.dtype and value.container is None:
            raise GraphoptError(
                f"the type of {value.name!r} is unknown, and a fetch comes after it"
            )
    view.initializers = {value: None for value in read if value in main.initializers}
    view.sparse = {value: main.sparse[value] for value in read if value in main.sparse}
    constants = [v.producer for v in read if v.producer is not None and _is_constant(v.producer)]
    view.nodes = dict.fromkeys(constants) | members
    view.declared_outputs = main.declared_outputs
    view.sink.connect(dict.fromkeys(results))
    return view


def _is_passed_on(value: Value, members: dict[Node, None]) -> bool:
    node = value.producer
    return node is not None and node not in members and not _is_constant(node)


def _is_constant(node: Node) -> bool:
    """Each stage that needs one has a copy."""
    return node.op == "Constant"
