"""Small steps on ONNX messages, from which the variants of a model that are run are built."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.proto import AttributeProto, GraphProto, ModelProto, NodeProto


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


def defaulted(graph: GraphProto) -> set[str]:
    """The names that have a value without being fed."""
    dense = {tensor.name for tensor in graph.initializer}
    return dense | {sparse.values.name for sparse in graph.sparse_initializer}


def opset_of(proto: ModelProto) -> int:
    return max((e.version for e in proto.opset_import if e.domain in ("", "ai.onnx")), default=0)


def import_standard_operators(proto: ModelProto) -> None:
    if not opset_of(proto):
        proto.opset_import.add(domain="", version=13)


def add_node(
    graph: GraphProto, op: str, inputs: Iterable[str], output: str, **attributes: Any
) -> str:
    """An attribute is an int, a float or an array. Returns `output`."""
    node = graph.node.add(op_type=op, input=inputs, output=[output])
    for name, given in attributes.items():
        if isinstance(given, np.ndarray):
            tensor = node.attribute.add(name=name, type=AttributeProto.TENSOR).t
            tensor.data_type, tensor.raw_data = dtypes.from_numpy(given.dtype), given.tobytes()
            tensor.dims.extend(given.shape)
        elif isinstance(given, float):
            node.attribute.add(name=name, type=AttributeProto.FLOAT, f=given)
        else:
            node.attribute.add(name=name, type=AttributeProto.INT, i=given)
    return output
