"""What onnx's schemas say about a node under an opset."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from graphopt.ir import dtypes
from graphopt.ir.graph import Node, Value
from graphopt.ir.proto import TypeProto
from graphopt.passes.opset.steps import require

if TYPE_CHECKING:
    from onnx.defs import OpSchema

# The steps cover each change to an operator between these two opsets.
OLDEST, NEWEST = 7, 29


@cache
def schema_of(op: str, opset: int) -> "OpSchema | None":
    from onnx import defs

    return defs.get_schema(op, opset) if defs.has(op, opset) else None


def changes_at(op: str, opset: int) -> bool:
    schema = schema_of(op, opset)
    return schema is not None and schema.since_version == opset


def formal_at(
    formals: "Sequence[OpSchema.FormalParameter]", place: int
) -> "OpSchema.FormalParameter":
    """The last one may stand for any number of values."""
    return formals[min(place, len(formals) - 1)]


def idle_attributes(node: Node, opset: int) -> list[str]:
    """Those that came with this opset, and that the node leaves at their default."""
    newer, older = schema_of(node.op, opset), schema_of(node.op, opset - 1)
    if newer is None or older is None:
        return []
    added = [name for name in node.attrs if name in newer.attributes.keys() - older.attributes]
    return [name for name in added if node.attrs[name] == _default(newer, name)]


def _default(schema: "OpSchema", name: str) -> object:
    from onnx import helper

    given = schema.attributes[name].default_value
    value = helper.get_attribute_value(given) if given.type else None
    return value.decode() if isinstance(value, bytes) else value


def require_fit(node: Node, source: "OpSchema | None", target: "OpSchema") -> None:
    """The node, which was valid under `source`, must be valid under `target`."""
    for name in node.attrs:
        foreign = source is not None and name not in source.attributes
        require(name in target.attributes or foreign, f"it has no attribute {name} there")
    require(len(node.inputs) <= target.max_input, "it takes fewer inputs there")
    require(len(node.outputs) <= target.max_output, "it has fewer outputs there")
    for place, formal in enumerate(target.inputs):
        needed = formal.option == target.FormalParameterOption.Single
        require(node.input(place) or not needed, f"it needs its {formal.name} there")
    bound: dict[str, str] = {}
    for values, formals in ((node.inputs, target.inputs), (node.outputs, target.outputs)):
        for index, value in enumerate(values):
            formal = formal_at(formals, index)
            given = _type_text(value) if value.name else None
            if given is None:
                continue
            require(given in formal.types, f"its {formal.name} can't be a {given} there")
            same = not formal.is_homogeneous or bound.setdefault(formal.type_str, given) == given
            require(same, f"the type of its {formal.name} must be that of its other data there")


def _type_text(value: Value) -> str | None:
    if value.container is not None:
        return _container_text(value.container)
    return f"tensor({dtypes.name(value.dtype)})" if value.dtype else None


def _container_text(message: TypeProto) -> str | None:
    kind = message.WhichOneof("value")
    if kind == "tensor_type" and message.tensor_type.elem_type:
        return f"tensor({dtypes.name(message.tensor_type.elem_type)})"
    word = {"sequence_type": "seq", "optional_type": "optional"}.get(kind)
    inner = word and _container_text(getattr(message, kind).elem_type)
    return inner and f"{word}({inner})"
