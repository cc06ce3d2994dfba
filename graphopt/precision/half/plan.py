"""Chooses the nodes that compute in float16."""

import math

import numpy as np

from graphopt.analysis.magnitudes import Magnitudes
from graphopt.ir import dims, dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.metadata.tables import read_marks
from graphopt.passes.opset.schemas import formal_at, schema_of
from graphopt.precision.half.exactness import exact_nodes, free_inputs

Plan = dict[Node, list[int]]  # for each such node, the places of the inputs that become float16

_LIMITS = np.finfo(np.float16)
_LEAST_EPSILON = 5e-7  # float16 has eight steps below it
# They sum powers or take exponentials, and have no attribute that asks for float32 there.
_WIDE_INSIDE = frozenset(
    {"InstanceNormalization", "LpPool", "GlobalLpPool", "Softplus", "Mish", "LogSoftmax"}
    | {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}
)


def plan_for(model: Model, magnitudes: Magnitudes, kept: set[Node]) -> Plan:
    """In the order in which the nodes run. The `kept` ones stay float32."""
    nodes = sorted(model.walk(), key=lambda node: node.position)
    exact = kept | exact_nodes(model, nodes)
    tables = read_marks(model).distributed  # these are known by name outside the model
    exact.update(
        n for table in model.graph.initializers if table.name in tables for n in table.uses
    )
    plan = Plan()
    for node in nodes:
        places = free_inputs(node, model.opset)
        if places and node not in exact and _may_narrow(node, places, magnitudes, model.opset):
            plan[node] = places
    seeds = [n for n in plan if facts.has(n, Trait.LAYER) or _has_weights(n, plan[n])]
    worthwhile = _connected(seeds, plan)
    return {node: places for node, places in plan.items() if node in worthwhile}


def _may_narrow(node: Node, places: list[int], magnitudes: Magnitudes, opset: int) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value.name]
    if node.suspect or node.subgraphs or _is_quantized(node):
        return False
    if _crashes_runtime(node) or _needs_range_inside(node, magnitudes):
        return False
    if any(value.pinned or not value.dtype for value in values):
        return False
    schema = schema_of(node.op, opset)
    assert schema is not None
    narrowed = {formal_at(schema.inputs, place).type_str for place in places}
    for place, value in enumerate(node.outputs):
        if value.name and value.dtype == dtypes.FLOAT:
            follows = formal_at(schema.outputs, place).type_str in narrowed
            if not follows or not magnitudes.fits(value):
                return False
    return all(magnitudes.fits(node.inputs[place]) for place in places)


def _is_quantized(node: Node) -> bool:
    """A Cast would hide from runtimes that the node can work on the integers themselves."""
    makers = [value.producer for value in node.inputs if value.producer is not None]
    either = Trait.QUANTIZES | Trait.DEQUANTIZES
    return any(facts.traits(each.op) & either for each in (node, *makers))


def _needs_range_inside(node: Node, magnitudes: Magnitudes) -> bool:
    """Its operands and results may fit, but not the numbers on the way between them."""
    if node.op in _WIDE_INSIDE or facts.has(node, Trait.GROWS_INSIDE):
        return True
    if node.op == "Div" and (divisor := node.inputs[1].array) is not None:
        return bool((abs(divisor) < _LIMITS.tiny).any())
    if not facts.has(node, Trait.NORMALIZES):
        return False
    if 0 < node.attrs.get("epsilon", 1) < _LEAST_EPSILON:
        return True
    if node.op == "BatchNormalization":
        return False
    # The others are meant to sum their squares in float32, but not every runtime does.
    width = math.prod(dims.static(node.inputs[1].shape) or ())
    return magnitudes.peak(node.inputs[0]) ** 2 * width > float(_LIMITS.max)


def _crashes_runtime(node: Node) -> bool:
    """onnxruntime folds a Transpose of the batch axis into a MatMul, and in float16 dies of it."""
    order = facts.permutation(node) if node.op == "Transpose" else None
    if order is None or len(order) < 3 or not _leads_to_product(node.output):
        return False
    return order[:-2] == tuple(range(1, len(order) - 1))


def _leads_to_product(value: Value) -> bool:
    """The runtime folds scales and Casts on the way, too."""
    return any(
        user.op == "MatMul" or (_is_scale_or_cast(user) and _leads_to_product(user.output))
        for user in value.uses
    )


def _is_scale_or_cast(node: Node) -> bool:
    scales = node.op in ("Mul", "Div") and any(v.scalar is not None for v in node.inputs)
    return scales or node.op == "Cast"


def _has_weights(node: Node, places: list[int]) -> bool:
    tensors = (node.inputs[place].tensor for place in places)
    return any(tensor is not None and tensor.size > 1 for tensor in tensors)


def _connected(seeds: list[Node], plan: Plan) -> set[Node]:
    """A group of nodes that reaches no seed would gain nothing but Casts around it."""
    found, seen = set(seeds), set[Value]()
    for node in seeds:
        for value in (*node.inputs, *node.outputs):
            if value.producer in plan and value.dtype == dtypes.FLOAT and value not in seen:
                seen.add(value)
                fresh = [n for n in (value.producer, *value.uses) if n in plan and n not in found]
                found.update(fresh)
                seeds += fresh
    return found
