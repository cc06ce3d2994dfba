"""How types, tensors, attributes and nodes are written. Unequal things are spelled unequally."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.proto import AttributeProto, TypeProto
from graphopt.ir.tensor import Tensor
from graphopt.review.loading import Subject, is_absent
from graphopt.review.operators import DTYPE_ATTRIBUTES

_LISTED = 8  # a tensor or a list with more elements is summarized with a hash
_QUOTED = 60  # and so is a longer string
_HASH_BYTES = 8


def tensor_type(dtype: int, shape: Iterable[object] | None) -> str:
    """`float[N,3]`; `float[]` is a scalar, and plain `float` has an unknown rank."""
    return dtypes.name(dtype) + ("" if shape is None else f"[{','.join(map(str, shape))}]")


def declared_type(message: TypeProto) -> str:
    kind = message.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(message, kind)
        sizes = [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param or "?"
            for dim in tensor.shape.dim
        ]
        text = tensor_type(tensor.elem_type, sizes if tensor.HasField("shape") else None)
        return text if kind == "tensor_type" else f"sparse {text}"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({declared_type(getattr(message, kind).elem_type)})"
    if kind == "map_type":
        key, value = message.map_type.key_type, message.map_type.value_type
        return f"map({dtypes.name(key)}, {declared_type(value)})"
    return "?"


def proved_type(value: Value) -> str:
    if value.container is not None:
        return declared_type(value.container)
    return tensor_type(value.dtype, value.shape)


def input_type(value: Value) -> str:
    return proved_type(value) if value.declared is None else declared_type(value.declared.type)


def output_type(graph: Graph, value: Value) -> str:
    declared = graph.declared_outputs.get(value.name)
    return proved_type(value) if declared is None else declared_type(declared.type)


def weight_type(subject: Subject, value: Value) -> str:
    tensor = subject.data(value)
    assert tensor is not None
    if value in subject.sparse:
        return f"sparse {tensor_type(tensor.dtype, value.graph.sparse[value].dims)}"
    return tensor_type(tensor.dtype, tensor.shape)


def weight_content(subject: Subject, value: Value) -> str:
    tensor = subject.data(value)
    assert tensor is not None
    return " at ".join(map(content, subject.sparse.get(value, (tensor,))))


def content(tensor: Tensor) -> str:
    if tensor.span is not None and is_absent(tensor):
        return f"in {tensor.span.path}"
    try:
        if tensor.size > _LISTED:
            return f"sha256:{tensor.digest()[:_HASH_BYTES].hex()}"
        spell = quoted if tensor.dtype == dtypes.STRING else str
        items = ", ".join(map(spell, tensor.numpy().flat))
    except (ValueError, TypeError, KeyError):  # an unknown type, or data that doesn't fit it
        return _hash(tensor.source.SerializeToString() if tensor.source else b"")
    return f"[{items}]" if tensor.shape else items


def quoted(text: str | bytes) -> str:
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    shown = json.dumps(text[:_QUOTED], ensure_ascii=False)
    if len(text) <= _QUOTED:
        return shown
    return f"{shown}... {_hash(text.encode(errors='surrogateescape'))}"


def attribute(given: Any) -> str:
    if isinstance(given, tuple):
        items = [attribute(item) for item in given]
        if len(items) <= _LISTED:
            return f"[{', '.join(items)}]"
        digest = _hash("\0".join(items).encode(errors="surrogateescape"))
        return f"[{len(items)} items, {digest}]"
    if isinstance(given, float):
        return str(np.float32(given))
    if isinstance(given, str):
        return quoted(given)
    if isinstance(given, Tensor):
        return f"{tensor_type(given.dtype, given.shape)} {content(given)}"
    if isinstance(given, Graph):
        return "{...}"
    if isinstance(given, AttributeProto):
        return f"@{given.ref_attr_name}" if given.ref_attr_name else _rare_attribute(given)
    return str(given)


def operator(op: str, attrs: Mapping[str, Any]) -> str:
    """`Transpose<perm=[0, 2, 1]>`. Subgraphs are left to the caller."""
    spelled = [
        f"{name}={_argument(name, given)}"
        for name, given in sorted(attrs.items(), key=lambda item: str(item[0]))
        if not isinstance(given, Graph)
    ]
    return f"{op}<{', '.join(spelled)}>" if spelled else op


def operator_of(node: Node) -> str:
    overload = node.source.overload if node.source is not None else ""
    return operator(f"{node.op}:{overload}" if overload else node.op, node.attrs)


def equation(outputs: Iterable[str], call: str, inputs: Iterable[str]) -> str:
    """`y = Add(a, b)`, with `_` for what is omitted."""
    results, arguments = (", ".join(name or "_" for name in names) for names in (outputs, inputs))
    return f"{results} = {call}({arguments})"


def subgraphs(node: Node) -> list[tuple[str, Graph]]:
    """With the names of their attributes, in the order of those."""
    if not node.subgraphs:
        return []
    named = [
        (str(name), item)
        for name, given in node.attrs.items()
        for item in (given if isinstance(given, tuple) else (given,))
        if isinstance(item, Graph)
    ]
    return sorted(named, key=lambda pair: (pair[0] != "then_branch", pair[0]))


def header(model: Model) -> dict[str, str]:
    """All that a model says outside its graphs, by a label of its own."""
    message = model.header
    facts = {"ir_version": str(message.ir_version)}
    facts |= {f"opset {name or 'ai.onnx'}": str(v) for name, v in sorted(model.opsets.items())}
    for name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if given := getattr(message, name):
            facts[name] = attribute(given)
    for entry in sorted(message.metadata_props, key=lambda entry: str(entry.key)):
        facts[f"metadata {entry.key}"] = quoted(entry.value)
    for function in message.functions:
        for default in function.attribute_proto:
            label = f"default {function.domain}.{function.name} @{default.name}"
            facts[label] = _rare_attribute(default)
    for index, training in enumerate(model.training):
        bindings = {"updates": training.update_binding, "starts": training.initialization_binding}
        for verb, binding in bindings.items():
            facts |= {f"training {index} {verb} {k}": f"from {binding[k]}" for k in sorted(binding)}
    return facts


def _argument(name: str, given: Any) -> str:
    names_type = name in DTYPE_ATTRIBUTES and isinstance(given, int) and dtypes.name(given) != "?"
    return dtypes.name(given) if names_type else attribute(given)


def _rare_attribute(message: AttributeProto) -> str:
    if message.HasField("tp"):
        return declared_type(message.tp)
    held = [(field.name, given) for field, given in message.ListFields()]
    for name, given in held:
        if name in ("i", "f", "s"):
            return quoted(given) if name == "s" else attribute(given)
    empty = all(name in ("name", "type") for name, _ in held)
    return "[]" if empty else _hash(message.SerializeToString(deterministic=True))


def _hash(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).digest()[:_HASH_BYTES].hex()}"
