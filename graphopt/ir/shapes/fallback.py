"""Types and shapes of the rare operators, from onnx's own inference."""

from graphopt.ir import dtypes, facts
from graphopt.ir.dims import Dim
from graphopt.ir.graph import ABSENT, Node
from graphopt.ir.proto import NodeProto, TensorProto, TypeProto
from graphopt.ir.shapes.analysis import OTHERS, Analysis, shape_rule
from graphopt.ir.shapes.common import Type
from graphopt.ir.tensor import LARGE
from graphopt.ir.to_proto import Writer, type_of, write_tensor

# onnx and onnxruntime disagree on these sizes at times, so only the rank is taken.
_DISPUTED = ("LpPool", "MaxUnpool", "STFT", "DFT", "Col2Im", "DeformConv")


@shape_rule(OTHERS)
def infer_with_onnx(node: Node, analysis: Analysis) -> list[Type]:
    if node.subgraphs:
        return _unknown_control_flow(node, analysis)
    return types_from_onnx(node, analysis)


def types_from_onnx(node: Node, analysis: Analysis) -> list[Type]:
    given = [value for value in node.inputs if value is not ABSENT]
    typed = all(value.dtype != dtypes.UNKNOWN or value.container is not None for value in given)
    if not typed or node.domain not in ("", "ai.onnx", facts.ML_DOMAIN, facts.TRAINING_DOMAIN):
        return []
    from onnx import checker, defs, shape_inference

    message, data = NodeProto(), {}
    Writer(analysis.model).node(node, message)
    for value in given:
        if value.tensor is not None and value.tensor.nbytes < LARGE:
            data[value.name] = TensorProto()
            write_tensor(value.tensor, data[value.name])
    domain = "" if node.op == node.op_type else node.domain
    try:
        schema = defs.get_schema(node.op_type, analysis.model.opsets[domain], domain)
        types = {value.name: type_of(value) for value in given}
        found = shape_inference.infer_node_outputs(schema, message, types, data)
    except (
        defs.SchemaError,
        shape_inference.InferenceError,
        checker.ValidationError,
        RuntimeError,
    ):
        return []
    return [_type(found.get(value.name, TypeProto()), node.op) for value in node.outputs]


def _unknown_control_flow(node: Node, analysis: Analysis) -> list[Type]:
    for graph in node.subgraphs:
        for value in graph.inputs:
            analysis.settle(value, Type(dtypes.UNKNOWN))
        analysis.infer_graph(graph)
    return []


def _type(message: TypeProto, op: str) -> Type:
    kind = message.WhichOneof("value")
    if kind != "tensor_type":
        # The elements of a sequence may change shape, so theirs is not kept.
        for element in (message.sequence_type.elem_type, message.optional_type.elem_type):
            if element.HasField("tensor_type"):
                element.tensor_type.ClearField("shape")
        return Type(dtypes.UNKNOWN, None, message if kind else None)
    tensor = message.tensor_type
    if not tensor.HasField("shape"):
        return Type(tensor.elem_type)
    sizes: list[Dim | None] = [
        dim.dim_value if dim.HasField("dim_value") and op not in _DISPUTED else None
        for dim in tensor.shape.dim
    ]
    return Type(tensor.elem_type, sizes)
