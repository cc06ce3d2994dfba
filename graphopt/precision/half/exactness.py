"""The nodes that need all their digits because of where their results go."""

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.tensor import LARGE
from graphopt.passes.opset.schemas import formal_at, schema_of

_HALF = "tensor(float16)"
# These inputs may be float16, but they are coordinates, indices, rates or quantization scales.
_EXACT_INPUTS = {
    **dict.fromkeys(("Resize", "Dropout", "GridSample", "RoiAlign", "MaxRoiPool"), (1,)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (1,)),
    "OneHot": (0, 1),
    "Range": (0, 1, 2),
    "QLinearMatMul": (1, 4, 6),
}
# A small relative change of the operand may change the result altogether.
_TOUCHY = frozenset({"Log", "Sin", "Cos", "Tan", "Mod", "Floor", "Ceil", "Round"})
_JOINS = frozenset({"Concat", "Where", "Pad"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})


def free_inputs(node: Node, opset: int) -> list[int]:
    """The places of the float32 inputs that the schema lets be float16."""
    schema = schema_of(node.op, opset)
    if schema is None or not schema.inputs:
        return []
    exact = {formal_at(schema.inputs, place).type_str for place in _EXACT_INPUTS.get(node.op, ())}
    return [
        place
        for place, value in enumerate(node.inputs)
        if value.dtype == dtypes.FLOAT
        and _HALF in formal_at(schema.inputs, place).types
        and formal_at(schema.inputs, place).type_str not in exact
    ]


def exact_nodes(model: Model, nodes: list[Node]) -> set[Node]:
    """`nodes` are in the order in which they run."""
    return _leading_to_exact_inputs(nodes, model.opset) | _passing_through(model, nodes)


def _leading_to_exact_inputs(nodes: list[Node], opset: int) -> set[Node]:
    """Those that lead to a size, a coordinate, a step or a phase, back to the nearest weights."""
    wanted: set[Value] = set()
    exact: set[Node] = set()
    for node in reversed(nodes):
        if schema_of(node.op, opset) is None or node.subgraphs:
            continue
        reads_weight = any(v.tensor and v.tensor.nbytes >= LARGE for v in node.inputs)
        traits = facts.traits(node.op)
        leads = not wanted.isdisjoint(node.outputs) and Trait.LAYER not in traits
        if node.op in _TOUCHY or (leads and not reads_weight):
            exact.add(node)
        truncates = node.op == "Cast" and node.output.dtype in dtypes.INTEGERS
        bounded = traits & (Trait.BOUNDED | Trait.GROWS_INSIDE)
        passes_on = truncates or node.op in _TOUCHY or (node in exact and not bounded)
        free = () if passes_on else free_inputs(node, opset)
        wanted.update(
            value
            for place, value in enumerate(node.inputs)
            if value.dtype == dtypes.FLOAT and place not in free
        )
    return exact


def _passing_through(model: Model, nodes: list[Node]) -> set[Node]:
    """Those that hand an input on to an output, at most rescaled: it may hold ids or times."""
    carried = {value for value in model.graph.inputs if value.dtype == dtypes.FLOAT}
    carriers = []
    for node in nodes:
        if not carried.isdisjoint(node.inputs) and _carries(node, carried):
            carriers.append(node)
            carried.update(node.outputs)
    handed, found = set(model.graph.outputs), set()
    for node in reversed(carriers):
        if not handed.isdisjoint(node.outputs):
            found.add(node)
            handed.update(node.inputs)
    return found


def _carries(node: Node, carried: set[Value]) -> bool:
    if node.op in _ARITHMETIC:
        return all(value in carried or value.tensor is not None for value in node.inputs)
    return node.op in _JOINS or bool(
        facts.traits(node.op) & (Trait.MOVES_DATA | Trait.UPDATES_ROWS)
    )
