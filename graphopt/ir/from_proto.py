"""ONNX messages -> graphs."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.facts import GRADIENT
from graphopt.ir.graph import ABSENT, Graph, Model, Node, Training, Value
from graphopt.ir.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from graphopt.ir.references import pin_named_values, read_annotations
from graphopt.ir.tensor import OWN_FILE, Span, Tensor

Locate = Callable[[TensorProto], Span]
Scope = MutableMapping[str, Value]

MAX_NESTING = 24  # protobuf itself refuses a few levels more

_LISTS = {AttributeProto.INTS: "ints", AttributeProto.FLOATS: "floats"}
_CONSTANT_FORMS = {
    "value_float": dtypes.FLOAT,
    "value_floats": dtypes.FLOAT,
    "value_int": dtypes.INT64,
    "value_ints": dtypes.INT64,
}


def no_files(tensor: TensorProto) -> Span:
    raise GraphoptError(f"the data of {tensor.name!r} is in a file; pass the model's path instead")


def model_from_proto(proto: ModelProto, locate: Locate = no_files) -> Model:
    """`locate` finds the data of external tensors. `proto` is not changed, now or later."""
    _require_text(*(each.domain for each in proto.opset_import))
    model = Model(Graph(proto.graph.name), copy_without(proto, "graph", "training_info"))
    bindings = [(*t.update_binding, *t.initialization_binding) for t in proto.training_info]
    reader = Reader(model, locate, {entry.key for entries in bindings for entry in entries})
    scope: Scope = {}
    reader.fill(model.graph, proto.graph, scope)
    for info in proto.training_info:
        updates = {entry.key: entry.value for entry in info.update_binding}
        starts = {entry.key: entry.value for entry in info.initialization_binding}
        training = Training(None, None, updates, starts)
        if info.HasField("algorithm"):
            training.algorithm = reader.subgraph(info.algorithm, model.graph, scope)
            for value in training.algorithm.outputs:
                value.pinned |= value.graph is model.graph
        if info.HasField("initialization"):
            training.initialization = reader.subgraph(info.initialization, None, {})
        model.training.append(training)
    model.sort()
    pin_named_values(model)
    return model


def is_in_a_file(message: TensorProto) -> bool:
    external = message.data_location == TensorProto.EXTERNAL
    return external or any(entry.key == OWN_FILE for entry in message.external_data)


def copy_without(message: Any, *skipped: str) -> Any:
    kept = {field.name: value for field, value in message.ListFields() if field.name not in skipped}
    try:
        return type(message)(**kept)
    except UnicodeDecodeError as error:
        raise GraphoptError(f"the text {error.object[:40]!r} is not valid UTF-8") from error


def _require_text(*names: object) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for name in names:
        if not isinstance(name, str):
            raise GraphoptError(f"the name {name!r} is not valid UTF-8")


class Reader:
    def __init__(
        self, model: Model, locate: Locate = no_files, variables: Iterable[str] = ()
    ) -> None:
        self.model, self.locate, self.variables = model, locate, set(variables)
        self.depth = 0

    def subgraph(self, proto: GraphProto, parent: Graph | None, outer: Scope) -> Graph:
        if self.depth >= MAX_NESTING:
            raise GraphoptError(f"subgraphs are nested more than {MAX_NESTING} deep")
        self.depth += 1
        graph = Graph(proto.name, parent)
        self.fill(graph, proto, ChainMap({}, outer))
        self.depth -= 1
        return graph

    def fill(self, graph: Graph, proto: GraphProto, scope: Scope) -> None:
        lists = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
        graph.notes = copy_without(proto, *lists, "quantization_annotation")
        for info in proto.input:
            value = self._define(Value(info.name, graph), scope)
            value.declared = info
            graph.inputs.append(value)
        self._initializers(graph, proto, scope)
        inputs = set(graph.inputs)
        for sparse in proto.sparse_initializer:
            name = sparse.values.name
            listed = scope.get(name) in inputs
            value = scope[name] if listed else self._define(Value(name, graph), scope)
            graph.sparse[value] = sparse
        self.nodes(graph, proto.node, scope)
        for info in proto.value_info:
            described = scope.get(info.name)
            if described is not None and described.graph is graph and described.declared is None:
                described.declared = info
        read_annotations(proto, scope)
        graph.declared_outputs = {info.name: info for info in proto.output}
        graph.sink.connect([_look_up(info.name, scope, "an output") for info in proto.output])

    def _initializers(self, graph: Graph, proto: GraphProto, scope: Scope) -> None:
        inputs = {value.name: value for value in graph.inputs}
        # Before IR version 4 every weight is listed as an input, but is not one.
        overridable = self.model.header.ir_version >= 4
        for message in proto.initializer:
            name = message.name
            listed = inputs.pop(name, None)
            value = listed or self._define(Value(name, graph), scope)
            graph.initializers[value] = None
            if (listed and overridable) or (name in self.variables and self.depth <= 1):
                value.default = self.tensor(message)
            else:
                value.hold(self.tensor(message))
                value.declared = None
        if not overridable:
            graph.inputs = list(inputs.values())

    def nodes(self, graph: Graph, protos: Iterable[NodeProto], scope: Scope) -> list[Node]:
        # All outputs come first, because a file may list its nodes in any order.
        messages = list(protos)
        outputs = [[self._define(Value(n, graph), scope) for n in m.output] for m in messages]
        made = []
        for message, values in zip(messages, outputs, strict=True):
            attrs = {a.name: self._attribute(a, graph, scope) for a in message.attribute}
            _require_text(message.op_type, message.domain, message.name, *attrs)
            node = Node(graph, message.op_type, attrs, message.domain, message.name)
            node.source = node.notes = message
            node.outputs = values
            for value in values:
                value.producer = node
            node.connect(
                [_look_up(name, scope, node) if name else ABSENT for name in message.input]
            )
            graph.nodes[node] = None
            made.append(node)
            if node.op == "Constant" and values:
                _hold_constant(node)
        for node in made:
            if node.op == GRADIENT:
                _pin_named_values(node, scope)
        return made

    def tensor(self, message: TensorProto) -> Tensor:
        span = self.locate(message) if is_in_a_file(message) else None
        tensor = Tensor(message.data_type, tuple(message.dims), span=span, source=message)
        _require_whole(tensor, message)
        return tensor

    def _attribute(self, attribute: AttributeProto, graph: Graph, scope: Scope) -> Any:
        kind = attribute.type
        if kind == AttributeProto.INT:
            return attribute.i
        if kind == AttributeProto.TENSOR:
            return self.tensor(attribute.t)
        if kind == AttributeProto.INTS or (kind == AttributeProto.FLOATS and attribute.floats):
            return tuple(getattr(attribute, _LISTS[kind]))
        if kind == AttributeProto.FLOAT:
            return attribute.f
        if kind == AttributeProto.STRING:
            return attribute.s.decode(errors="surrogateescape")
        if kind == AttributeProto.GRAPH:
            return self.subgraph(attribute.g, graph, scope)
        if attribute.strings:
            return tuple(text.decode(errors="surrogateescape") for text in attribute.strings)
        if attribute.tensors:
            return tuple(map(self.tensor, attribute.tensors))
        if attribute.graphs:
            return tuple(self.subgraph(each, graph, scope) for each in attribute.graphs)
        return attribute

    def _define(self, value: Value, scope: Scope) -> Value:
        name = value.name
        _require_text(name)
        if name:
            earlier = scope.get(name)
            if earlier is not None and earlier.graph is value.graph:
                raise GraphoptError(f"the value {name!r} is defined twice")
            scope[name] = value
            self.model.names[name] += 1
        return value


class _BodyReader(Reader):
    def _attribute(self, attribute: AttributeProto, graph: Graph, scope: Scope) -> Any:
        return attribute if attribute.ref_attr_name else super()._attribute(attribute, graph, scope)


def function_as_model(function: FunctionProto, outer: Model, locate: Locate = no_files) -> Model:
    """An attribute that the caller sets stays a message."""
    header = ModelProto(ir_version=outer.header.ir_version, opset_import=function.opset_import)
    body = Model(Graph(function.name), header)
    inputs = [ValueInfoProto(name=name) for name in function.input]
    scope: Scope = {}
    _BodyReader(body, locate).fill(body.graph, GraphProto(input=inputs, node=function.node), scope)
    for name in function.output:
        if name not in scope:
            raise GraphoptError(f"the output {name!r} of the function {function.name} is undefined")
    body.graph.sink.connect(scope[name] for name in function.output)
    body.sort()
    return body


def _look_up(name: str, scope: Scope, user: Node | str) -> Value:
    value = scope.get(name)
    if value is None:
        reader = user if isinstance(user, str) else f"the {user.op} node {user.label!r}"
        raise GraphoptError(f"the value {name!r} is undefined, but {reader} reads it")
    return value


def _hold_constant(node: Node) -> None:
    for form, given in node.attrs.items():
        if isinstance(given, Tensor):
            node.output.hold(given)
        elif form in _CONSTANT_FORMS and not isinstance(given, AttributeProto):
            node.output.hold(Tensor.of(np.array(given, dtypes.NATIVE[_CONSTANT_FORMS[form]])))


def _pin_named_values(gradient: Node, scope: Scope) -> None:
    attrs = gradient.attrs
    names = [
        name for key in ("xs", "zs") if isinstance(attrs.get(key), tuple) for name in attrs[key]
    ]
    for name in (*names, attrs.get("y", "")):
        value = _look_up(name, scope, gradient)
        value.pinned = True
        if value.producer is None:
            value.default = value.default or value.tensor
        value.tensor = None


def _require_whole(tensor: Tensor, message: TensorProto) -> None:
    if any(size < 0 for size in tensor.shape):
        raise GraphoptError(f"the tensor {message.name!r} has a negative size")
    if tensor.span is not None:
        held, needed = tensor.span.length, tensor.nbytes
    elif message.HasField("raw_data") and dtypes.bits(tensor.dtype):
        held, needed = len(message.raw_data), tensor.nbytes
    elif tensor.dtype in dtypes.NATIVE or tensor.dtype == dtypes.STRING:
        kinds = "float", "double", "int32", "int64", "uint64", "string"
        held = sum(len(getattr(message, f"{kind}_data")) for kind in kinds)
        needed = tensor.size
    else:
        return
    if held != needed:
        fault = "is truncated" if held < needed else "has more data than its shape holds"
        raise GraphoptError(f"the tensor {message.name!r} {fault}")
