"""Chooses the nodes that compute in float16."""

from graphopt.analysis.magnitudes import Magnitudes
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.table_marks import read_marks
from graphopt.ir.tensor import LARGE
from graphopt.passes.opset.schemas import formal_at, schema_of

Plan = dict[Node, list[int]]  # for each such node, the places of the inputs that become float16

_HALF = "tensor(float16)"
# These inputs may be float16, but they are coordinates, indices or rates.
_EXACT_INPUTS = {"Resize": (1,), "OneHot": (0, 1), "Dropout": (1,)}


def plan_for(model: Model, magnitudes: Magnitudes) -> Plan:
    """In the order in which the nodes run."""
    nodes = sorted(model.walk(), key=lambda node: node.position)
    exact = _exact_nodes(nodes, model.opset)
    tables = read_marks(model).distributed  # these are known by name outside the model
    exact.update(
        n for table in model.graph.initializers if table.name in tables for n in table.uses
    )
    plan = Plan()
    for node in nodes:
        places = _free_inputs(node, model.opset)
        if places and node not in exact and _may_narrow(node, places, magnitudes, model.opset):
            plan[node] = places
    seeds = [n for n in plan if facts.has(n, Trait.LAYER) or _has_weights(n, plan[n])]
    worthwhile = _connected(seeds, plan)
    return {node: places for node, places in plan.items() if node in worthwhile}


def _free_inputs(node: Node, opset: int) -> list[int]:
    """The places of the float32 inputs that the schema lets be float16."""
    schema = schema_of(node.op, opset)
    if schema is None or not schema.inputs:
        return []
    return [
        place
        for place, value in enumerate(node.inputs)
        if value.dtype == dtypes.FLOAT
        and _HALF in formal_at(schema.inputs, place).types
        and place not in _EXACT_INPUTS.get(node.op, ())
    ]


def _may_narrow(node: Node, places: list[int], magnitudes: Magnitudes, opset: int) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value.name]
    if node.suspect or node.subgraphs or facts.has(node, Trait.GROWS_INSIDE) or _is_quantized(node):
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


def _exact_nodes(nodes: list[Node], opset: int) -> set[Node]:
    """Those that lead to a size, a coordinate or a logarithm, back to the nearest weights."""
    wanted: set[Value] = set()
    exact: set[Node] = set()
    for node in reversed(nodes):
        if schema_of(node.op, opset) is None or node.subgraphs:
            continue
        reads_weight = any(v.tensor and v.tensor.nbytes >= LARGE for v in node.inputs)
        traits = facts.traits(node.op)
        if not wanted.isdisjoint(node.outputs) and Trait.LAYER not in traits and not reads_weight:
            exact.add(node)
        truncates = node.op == "Cast" and node.output.dtype in dtypes.INTEGERS
        bounded = traits & (Trait.BOUNDED | Trait.GROWS_INSIDE)
        passes_on = truncates or node.op == "Log" or (node in exact and not bounded)
        free = () if passes_on else _free_inputs(node, opset)
        wanted.update(
            value
            for place, value in enumerate(node.inputs)
            if value.dtype == dtypes.FLOAT and place not in free
        )
    return exact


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
