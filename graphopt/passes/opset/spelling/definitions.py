"""The operators that onnx itself defines in terms of others."""

from typing import Any

from graphopt.ir import to_proto
from graphopt.ir.builder import Builder
from graphopt.ir.graph import ABSENT, Node, Value
from graphopt.ir.proto import FunctionProto, NodeProto
from graphopt.passes.opset.schemas import schema_of
from graphopt.passes.opset.steps import attribute, known
from graphopt.passes.simplify.functions import copy_body

# Others have a definition too, but one that loses digits, loops, or draws other numbers.
SOUND = [
    "AffineGrid",
    "BlackmanWindow",
    "CausalConvWithState",
    "Celu",
    "CenterCropPad",
    "DynamicQuantizeLinear",
    "GeGLU",
    "GreaterOrEqual",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "HardSwish",
    "LessOrEqual",
    "LinearAttention",
    "Mish",
    "NegativeLogLikelihoodLoss",
    "SequenceMap",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
    "Swish",
    "ThresholdedRelu",
]


def as_defined(node: Node, build: Builder) -> list[Value]:
    for name in node.attrs:
        attribute(node, name)
    first, function = len(build.nodes), _definition(node, build)
    scope = copy_body(build, node, function)
    for made in build.nodes[first:]:
        build.analysis.infer(made)
    return [scope.get(name, ABSENT) for name in function.output]


def _definition(node: Node, build: Builder) -> FunctionProto:
    schema: Any = known(schema_of(node.op, build.opset), "definition")
    if schema.has_context_dependent_function:
        for given in node.inputs:
            known(given.dtype or given.container or not given.name or None, "type")
        call = NodeProto()
        to_proto.Writer(build.model).node(node, call)
        version = _latest(schema.context_dependent_function_opset_versions, build.opset)
        types = [to_proto.type_of(given).SerializeToString() for given in node.inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    else:
        version = _latest(schema.function_opset_versions, build.opset)
        data = schema.get_function_with_opset_version(version)
    function = FunctionProto.FromString(known(data or None, "definition"))
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.type)
    return function


def _latest(versions: list[int], opset: int) -> int:
    """A definition is written anew for each opset that changes how its nodes are spelled."""
    return known(max((v for v in versions if v <= opset), default=None), "definition")
