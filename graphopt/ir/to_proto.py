"""Graphs -> ONNX messages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from numbers import Integral, Real
from typing import Any

from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.proto import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)
from graphopt.ir.references import is_foreign, update_sharding, write_annotations
from graphopt.ir.tensor import LARGE, Tensor

# Gives a large tensor's message its data, or says where the data is.
Place = Callable[[Tensor, TensorProto], None]

_LONGEST_LIST = 16 << 20  # bytes; a longer one is a table


def place_inline(tensor: Tensor, message: TensorProto) -> None:
    message.raw_data = b"".join(tensor.chunks())


def place_in_file(message: TensorProto, location: object, offset: int, length: int) -> None:
    message.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        message.external_data.add(key=key, value=str(value))


def model_to_proto(model: Model, place: Place = place_inline) -> ModelProto:
    """With the default `place`, all weights are read into the message."""
    model.sort()
    proto = ModelProto()
    proto.CopyFrom(model.header)
    writer = Writer(model, place)
    writer.graph(model.graph, proto.graph)
    if proto.ir_version < 4:
        _list_weights_as_inputs(model, proto)
    for training in model.training:
        info = proto.training_info.add()
        if training.algorithm is not None:
            writer.graph(training.algorithm, info.algorithm)
        if training.initialization is not None:
            Writer(model, place).graph(training.initialization, info.initialization)
        for key, value in training.update_binding.items():
            info.update_binding.add(key=key, value=value)
        for key, value in training.initialization_binding.items():
            info.initialization_binding.add(key=key, value=value)
    return proto


def _list_weights_as_inputs(model: Model, proto: ModelProto) -> None:
    """IR version 3 wants that, and a subgraph can't do it."""
    graphs = list(model.graphs())
    if any(graph.initializers for graph in graphs[1:]):
        proto.ir_version = 4
        return
    for value in model.graph.initializers:
        if value.tensor is not None:
            proto.graph.input.add(name=value.name, type=type_of(value))


def type_of(value: Value, named_dims: bool = False) -> TypeProto:
    """What has been proved about a value, as a message."""
    message = TypeProto()
    if value.container is not None:
        message.CopyFrom(value.container)
    elif value.dtype != dtypes.UNKNOWN:
        message.tensor_type.elem_type = value.dtype
        if value.shape is not None:
            message.tensor_type.shape.SetInParent()
        for size in value.shape or ():
            dim = message.tensor_type.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif named_dims and str(size) != "?":
                dim.dim_param = str(size)
    return message


def info_of(value: Value, named_dims: bool = False) -> ValueInfoProto:
    return ValueInfoProto(name=value.name, type=type_of(value, named_dims))


def write_tensor(tensor: Tensor, message: TensorProto, place: Place = place_inline) -> None:
    source = tensor.source
    if source is not None:
        # Data in a typed field stays there: small integers take less room that way.
        message.CopyFrom(source)
        if tensor.span is None and not (source.HasField("raw_data") and tensor.nbytes >= LARGE):
            return
        for field in ("raw_data", "external_data", "data_location"):
            message.ClearField(field)
    else:
        message.data_type = tensor.dtype
        message.dims.extend(tensor.shape)
    if tensor.dtype == dtypes.STRING:
        message.string_data.extend(tensor.strings())
    else:
        stays = tensor.nbytes < LARGE or _may_be_read_at_load(tensor)
        (place_inline if stays else place)(tensor, message)


def _may_be_read_at_load(tensor: Tensor) -> bool:
    """Shape inference reads lists of integers, such as a Split's sizes, but never from a file.

    This goes by type, since a list may reach its reader through a function or a subgraph.
    """
    is_list = tensor.dtype in dtypes.INDICES and len(tensor.shape) == 1
    return is_list and tensor.nbytes <= _LONGEST_LIST


class Writer:
    def __init__(self, model: Model, place: Place = place_inline) -> None:
        self.model, self.place = model, place
        self.visible: dict[str, Value] = {}
        self.renamed: dict[Value, str] = {}
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def graph(self, graph: Graph, proto: GraphProto) -> None:
        if graph.notes is not None:
            proto.CopyFrom(graph.notes)
        proto.name = graph.name or "graph"
        hidden = self._reserve(graph)
        for value in {**dict.fromkeys(graph.inputs), **graph.initializers, **graph.sparse}:
            self._define(value)
        for value in graph.inputs:
            self._describe(value, value.declared, proto.input.add())
        for value in graph.initializers:
            tensor, message = value.tensor or value.default, proto.initializer.add()
            assert tensor is not None
            write_tensor(tensor, message, self.place)
            message.name = self._name(value)
        for value, sparse in graph.sparse.items():
            proto.sparse_initializer.append(sparse)
            proto.sparse_initializer[-1].values.name = self._name(value)
        for node in graph.nodes:
            aliases = self._alias_hidden_captures(node, proto) if node.subgraphs else {}
            self.node(node, proto.node.add())
            self.renamed |= aliases
        self._outputs(graph, proto)
        inputs = set(graph.inputs)
        for value in graph.values():
            if value.declared is not None and value not in inputs:
                self._describe(value, value.declared, proto.value_info.add())
        write_annotations(graph, proto, self._visible_name)
        if graph is not self.model.graph:
            for value in graph.values():
                self.visible.pop(self._name(value), None)
            self.visible |= hidden

    def _reserve(self, graph: Graph) -> dict[str, Value]:
        """Keep the names of a foreign graph's interface. Returns the outer values they hide."""
        own = _interface(graph)
        hidden = {name: self.visible[name] for name in own if name in self.visible}
        self.visible |= own
        return hidden

    def _alias_hidden_captures(self, node: Node, proto: GraphProto) -> dict[Value, str]:
        """An outer value that such a name would hide is read through a copy.

        Returns the names to go back to after the node.
        """
        names: dict[Value, str] = {}
        for graph in filter(is_foreign, node.subgraphs):
            own = _interface(graph)
            for value in [v for v in graph.captures() if self._name(v) in own]:
                names[value], alias = self._name(value), self._fresh_name(value.name)
                proto.node.add(op_type="Identity", input=[names[value]], output=[alias])
                self.renamed[value] = alias
        return names

    def node(self, node: Node, proto: NodeProto) -> None:
        if node.notes is not None:
            proto.CopyFrom(node.notes)
            del proto.input[:], proto.output[:]
        holds_data = node.subgraphs or any(map(_holds_tensors, node.attrs.values()))
        if node.source is None or holds_data:
            del proto.attribute[:]
            for name, value in node.attrs.items():
                self._attribute(name, value, proto.attribute.add())
        if node.source is None:
            proto.op_type = node.op_type
            for field, text in (("domain", node.domain), ("overload", "")):
                if getattr(proto, field) != text:
                    setattr(proto, field, text)
        if proto.name != node.name:
            proto.name = node.name
        proto.input.extend([self._name(value) for value in node.inputs])
        proto.output.extend([self._define(value) for value in node.outputs])
        if proto.device_configurations:
            update_sharding(node, proto)

    def _outputs(self, graph: Graph, proto: GraphProto) -> None:
        seen: set[Value] = set()
        by_place = graph.owner is not None and not is_foreign(graph)
        for value in graph.outputs:
            info = proto.output.add()
            self._describe(value, graph.declared_outputs.get(value.name), info)
            # onnxruntime wants each output of a subgraph to be its own, and distinct.
            if by_place and (value.graph is not graph or value in seen):
                info.name = self._fresh_name(value.name)
                proto.node.add(op_type="Identity", input=[self._name(value)], output=[info.name])
            seen.add(value)

    def _describe(self, value: Value, given: ValueInfoProto | None, info: ValueInfoProto) -> None:
        if given is not None:
            info.CopyFrom(given)
        elif value.dtype != dtypes.UNKNOWN or value.container is not None:
            info.type.CopyFrom(type_of(value))
        info.name = self._name(value)

    def _name(self, value: Value) -> str:
        return self.renamed.get(value, value.name)

    def _visible_name(self, value: Value) -> str | None:
        name = self._name(value)
        return name if self.visible.get(name) is value else None

    def _define(self, value: Value) -> str:
        """An inner name that hides an outer one changes: a rule may have put that one to use."""
        name = self._name(value)
        if self.visible.get(name, value) is not value:
            name = self.renamed[value] = self._fresh_name(name)
        if name:
            self.visible[name] = value
        return name

    def _fresh_name(self, stem: str) -> str:
        """The model doesn't learn of it, so writing a model twice gives the same bytes."""
        names = (f"{stem}_{number}" for number in self._suffixes[stem])
        return next(name for name in names if name not in self.model.names)

    def _attribute(self, name: str, value: Any, proto: AttributeProto) -> None:
        if isinstance(value, AttributeProto):
            proto.CopyFrom(value)
        elif isinstance(value, tuple):
            self._list_attribute(value, proto)
        elif isinstance(value, Integral):
            proto.type, proto.i = AttributeProto.INT, int(value)
        elif isinstance(value, Real):
            proto.type, proto.f = AttributeProto.FLOAT, float(value)
        elif isinstance(value, str):
            proto.type, proto.s = AttributeProto.STRING, value.encode(errors="surrogateescape")
        elif isinstance(value, Tensor):
            proto.type = AttributeProto.TENSOR
            write_tensor(value, proto.t, self.place)
        else:
            proto.type = AttributeProto.GRAPH
            self.graph(value, proto.g)
        proto.name = name

    def _list_attribute(self, items: tuple[Any, ...], proto: AttributeProto) -> None:
        if all(issubclass(kind, Integral) for kind in set(map(type, items))):
            proto.type = AttributeProto.INTS
            proto.ints.extend(map(int, items))
        elif isinstance(items[0], Real):
            proto.type = AttributeProto.FLOATS
            proto.floats.extend(map(float, items))
        elif isinstance(items[0], str):
            proto.type = AttributeProto.STRINGS
            proto.strings.extend(text.encode(errors="surrogateescape") for text in items)
        elif isinstance(items[0], Tensor):
            proto.type = AttributeProto.TENSORS
            for tensor in items:
                write_tensor(tensor, proto.tensors.add(), self.place)
        else:
            proto.type = AttributeProto.GRAPHS
            for graph in items:
                self.graph(graph, proto.graphs.add())


def _interface(graph: Graph) -> dict[str, Value]:
    """The values of a subgraph that must keep their names."""
    values = (*graph.inputs, *graph.outputs) if is_foreign(graph) else ()
    return {value.name: value for value in values if value.graph is graph}


def _holds_tensors(attribute: Any) -> bool:
    first = attribute[0] if isinstance(attribute, tuple) and attribute else attribute
    return isinstance(first, Tensor)
