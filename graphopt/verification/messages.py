"""Small questions about ONNX messages, on which the worker builds its variants of a model."""

from collections.abc import Collection, Iterable, Iterator

from graphopt.ir.proto import GraphProto, ModelProto, NodeProto


def copied(proto: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(proto)
    return copy


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == attribute.GRAPH:
            yield attribute.g
        elif attribute.type == attribute.GRAPHS:
            yield from attribute.graphs


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def reads(node: NodeProto) -> list[str]:
    """The names that a node and its subgraphs read."""
    return [name for inner in walk([node]) for name in inner.input if name]


def needed(
    graph: GraphProto, wanted: Collection[str], cuts: Collection[str]
) -> tuple[list[NodeProto], set[str]]:
    """The nodes that run, in order, and the names that they read or that are wanted."""
    read, computed, nodes = set(wanted), set(wanted), []
    for node in reversed(graph.node):
        if not computed.isdisjoint(node.output):
            nodes.append(node)
            names = reads(node)
            read.update(names)
            computed.update(name for name in names if name not in cuts)
    return nodes[::-1], read


def defaulted(graph: GraphProto) -> set[str]:
    """The names that have a value without being fed."""
    dense = {tensor.name for tensor in graph.initializer}
    return dense | {sparse.values.name for sparse in graph.sparse_initializer}


def import_standard_operators(proto: ModelProto) -> None:
    if not any(entry.domain in ("", "ai.onnx") for entry in proto.opset_import):
        proto.opset_import.add(domain="", version=13)
