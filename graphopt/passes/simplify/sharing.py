"""Common subexpressions: a node that repeats an earlier one is replaced by it."""

from collections.abc import Hashable

import numpy as np

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.proto import AttributeProto
from graphopt.ir.references import is_foreign
from graphopt.ir.rules import Rule, rule
from graphopt.ir.tensor import LARGE, Tensor

_SHAREABLE = [op for op in facts.ops_with(facts.Trait.DETERMINISTIC) if op != "Constant"]
_COMMUTATIVE = frozenset(facts.ops_with(facts.Trait.COMMUTATIVE))


def sharing_rule() -> Rule:
    seen: dict[tuple[Graph, Hashable], Node] = {}

    @rule(*_SHAREABLE)
    def share_node(node: Node, _build: Builder) -> list[Value] | None:
        # An Identity that is still here gives an output its name.
        if node.subgraphs or node.op == "Identity":
            return None
        key = _signature(node)
        scope: Graph | None = node.graph
        while scope is not None:
            twin = seen.get((scope, key))
            if twin is not None and twin.alive and twin.position < node.position:
                return twin.outputs
            scope = None if is_foreign(scope) else scope.parent
        seen[node.graph, key] = node
        return None

    return share_node


def operator_key(node: Node) -> Hashable:
    """Equal for nodes that do the same to their operands."""
    attrs = frozenset((name, _attribute(given)) for name, given in node.attrs.items())
    return node.op, len(node.inputs), attrs, tuple(bool(value.name) for value in node.outputs)


def _signature(node: Node) -> Hashable:
    operands = tuple(map(_operand, node.inputs))
    return operator_key(node), frozenset(operands) if node.op in _COMMUTATIVE else operands


def _operand(value: Value) -> Hashable:
    tensor = value.tensor
    return tensor.key() if tensor is not None and tensor.nbytes < LARGE else value


def _attribute(given: object) -> Hashable:
    if isinstance(given, Tensor):
        return given.key()
    if isinstance(given, AttributeProto):
        return given.SerializeToString()
    if isinstance(given, tuple) and len(given) >= LARGE:
        return np.array(given).tobytes() if isinstance(given[0], float) else given
    return repr(given)  # which, unlike ==, tells 0.0 from -0.0
