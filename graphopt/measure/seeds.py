"""Gives each random operator a seed: the same in both models, and different for each node."""

import zlib
from collections import deque

from graphopt.ir import facts
from graphopt.ir.proto import AttributeProto, ModelProto, NodeProto
from graphopt.measure.protos import subgraphs, walk

# Inlining renames the values of a function, so all nodes that come from one share a seed.
_FUNCTION_SEED = 1


def seed_random_nodes(proto: ModelProto, original: ModelProto) -> None:
    """Seed `proto`, which is `original` or a model made from it."""
    drawing = [node for node in walk(proto.graph.node) if _draws(node)]
    nodes = walk(original.graph.node) if drawing else ()
    makers = {name: node for node in nodes for name in node.output if name}
    for node in drawing:
        origin = _origin(node, makers)
        _set_seed(node, _FUNCTION_SEED if origin is None else zlib.crc32(origin.encode()) % 2**24)
    for function in proto.functions:
        for node in filter(_draws, walk(function.node)):
            _set_seed(node, _FUNCTION_SEED)


def random_values(proto: ModelProto) -> set[str]:
    """The outputs of the main graph's nodes that draw numbers, in a subgraph or a function too."""
    functions: set[str] = set()

    def holds_a_draw(node: NodeProto) -> bool:
        return any(_draws(inner) or inner.op_type in functions for inner in walk([node]))

    while found := {
        function.name
        for function in proto.functions
        if function.name not in functions and any(map(holds_a_draw, function.node))
    }:
        functions |= found
    return {name for node in proto.graph.node if holds_a_draw(node) for name in node.output}


def _draws(node: NodeProto) -> bool:
    if node.op_type not in facts.RANDOM or node.domain not in ("", "ai.onnx") or not node.output:
        return False
    return node.op_type != "Dropout" or len(node.input) > 2


def _origin(node: NodeProto, makers: dict[str, NodeProto]) -> str | None:
    """The name that a node had in the original; it may have taken over a later value's."""
    names, seen = deque(node.output[:1]), set()
    while names:
        name = names.popleft()
        maker = makers.get(name)
        if maker is None or name in seen:
            continue
        if maker.op_type == node.op_type:
            return str(maker.output[0])
        seen.add(name)
        place = list(maker.output).index(name)
        names.extend(v.name for graph in subgraphs(maker) for v in graph.output[place : place + 1])
        names.extend(maker.input)
    return None


def _set_seed(node: NodeProto, seed: int) -> None:
    if any(attribute.name == "seed" for attribute in node.attribute):
        return
    if node.op_type == "Dropout":
        node.attribute.add(name="seed", type=AttributeProto.INT, i=seed)
    else:
        node.attribute.add(name="seed", type=AttributeProto.FLOAT, f=seed)
