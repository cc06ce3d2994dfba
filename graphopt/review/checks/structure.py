"""Checks of the graph: its validity, its declarations and its inputs."""

from collections.abc import Iterator
from copy import copy

from graphopt.io.validity import complaint, without_weights
from graphopt.ir.graph import Graph, Value
from graphopt.ir.proto import ValueInfoProto
from graphopt.passes.simplify.declarations import contradicts
from graphopt.review import spelling
from graphopt.review.findings import Fault, and_others, node_named_in
from graphopt.review.loading import Subject


def validity(subject: Subject) -> Iterator[Fault]:
    """What onnx's checker says, and the nodes that fail on every input."""
    model = subject.model
    said = None if subject.proto is None else complaint(subject.proto)
    unsorted = said is not None and "topologically sorted" in said
    if unsorted:
        yield Fault("unsorted-nodes", "", "a node comes before one whose result it reads")
    if unsorted or subject.proto is None:
        said = complaint(without_weights(model))
    if said:
        yield Fault("invalid-graph", node_named_in(said, model), said)
        return
    for node in model.graph.nodes:
        if node.must_fail:
            given = ", ".join(spelling.proved_type(value) for value in node.inputs if value.name)
            message = f"the {node.op} node {node.label!r} can't run on its inputs: {given}"
            yield Fault("invalid-graph", node.label, message)


def unused_inputs(subject: Subject) -> Iterator[Fault]:
    for value in subject.model.graph.inputs:
        if not value.uses and not value.pinned:
            yield Fault("unused-input", value.name, f"nothing reads the input {value.name!r}")


def stale_shapes(subject: Subject) -> Iterator[Fault]:
    """One finding for all, since one edit to an input makes all that follow stale."""
    stale = [found for graph in subject.model.graphs() for found in _stale(graph)]
    for value, declared in stale[:1]:
        said, proved = spelling.declared_type(declared.type), spelling.proved_type(value)
        message = f"{value.name!r} is declared as {said}, but is {proved}"
        yield Fault("stale-shape", value.name, message + and_others(len(stale), "value"))


def _stale(graph: Graph) -> Iterator[tuple[Value, ValueInfoProto]]:
    inputs = set(graph.inputs)
    for value in graph.values():
        for declared in (value.declared, graph.declared_outputs.get(value.name)):
            if declared is not None and value not in inputs and _is_stale(value, declared):
                yield value, declared
                break


def _is_stale(value: Value, declared: ValueInfoProto) -> bool:
    claim = copy(value)
    claim.declared = declared
    # A number where the size follows an input's is left from an export with fixed shapes.
    sizes = zip(value.shape or (), declared.type.tensor_type.shape.dim, strict=False)
    return contradicts(claim) or any(
        dim.dim_value > 0 and not isinstance(size, int) and str(size) != "?" for size, dim in sizes
    )
