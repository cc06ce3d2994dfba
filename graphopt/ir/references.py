"""The places in a model, other than a node's operands, that know a value by its name."""

from collections.abc import Callable, Iterable, Mapping

from graphopt.ir import facts
from graphopt.ir.graph import ABSENT, Annotation, Graph, Model, Node, Value
from graphopt.ir.proto import GraphProto, NodeProto

# Each holds a compiled graph, which finds the node's inputs and outputs by name.
_COMPILED = ("com.microsoft.EPContext", "com.microsoft.Snpe")


def relies_on_names(node: NodeProto) -> bool:
    """Whether it may stop working when the values in and around it are renamed."""
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    has_graphs = any(each.HasField("g") or each.graphs for each in node.attribute)
    return op in (*_COMPILED, facts.GRADIENT) or (has_graphs and op not in facts.CONTROL_FLOW)


def is_foreign(graph: Graph) -> bool:
    """Whether its operator is one that we don't know, and so may look at its interface."""
    return graph.owner is not None and graph.owner.op not in facts.CONTROL_FLOW


def home_of(graph: Graph) -> Graph:
    """The outermost graph that it may share values with. A foreign one may see no others."""
    while graph.parent is not None and graph.owner is not None and not is_foreign(graph):
        graph = graph.parent
    return graph


def pin_named_values(model: Model) -> None:
    """For a model that was just read."""
    graphs = list(model.graphs())
    for node in (node for graph in graphs for node in graph.nodes if node.op in _COMPILED):
        _pin((*node.inputs, *node.outputs))
    named: dict[Graph, dict[str, Value]] = {}
    for graph in filter(is_foreign, graphs):
        interface = [v.name for v in (*graph.inputs, *graph.outputs) if v.graph is graph]
        hidden = []
        for outer in graph.scopes()[1:]:
            if outer not in named:
                named[outer] = {value.name: value for value in outer.values()}
            hidden += [named[outer][name] for name in interface if name in named[outer]]
        # Neither name may change. So the outer value must not move ahead of the subgraph, nor
        # take the place of one that the subgraph reads.
        if hidden:
            _pin(value for value in hidden if value.producer is not None)
            _pin(v for v in graph.captures() if v.producer is not None and v.tensor is None)
    model.scales = {value for value in _scales_in_use(model) if not value.pinned}
    _pin(model.scales)


def unpin_idle_scales(model: Model) -> None:
    """A scale may go once the values that it describes have gone."""
    if model.scales:
        in_use = _scales_in_use(model)
        for value in model.scales - in_use:
            value.pinned = False
        model.scales &= in_use


def _scales_in_use(model: Model) -> set[Value]:
    notes = (note for value in model.values() for note in value.annotations)
    return {given for note in notes for _, given in note.parameters if isinstance(given, Value)}


def _pin(values: Iterable[Value]) -> None:
    for value in values:
        value.pinned = value is not ABSENT


def read_annotations(proto: GraphProto, scope: Mapping[str, Value]) -> None:
    for place, message in enumerate(proto.quantization_annotation):
        if message.tensor_name in scope:
            entries = message.quant_parameter_tensor_names
            parameters = tuple((e.key, scope.get(e.value, e.value)) for e in entries)
            scope[message.tensor_name].annotations += (Annotation(place, parameters),)


def write_annotations(
    graph: Graph, proto: GraphProto, name_of: Callable[[Value], str | None]
) -> None:
    """`name_of` gives None for a value that this graph can't name."""
    notes = [(note, value) for value in graph.values() for note in value.annotations]
    for note, value in sorted(notes, key=lambda pair: pair[0].place):
        names = [(k, name_of(v) if isinstance(v, Value) else v) for k, v in note.parameters]
        if all(name is not None for _, name in names):
            message = proto.quantization_annotation.add(tensor_name=name_of(value))
            for key, name in names:
                message.quant_parameter_tensor_names.add(key=key, value=name)


def update_sharding(node: Node, proto: NodeProto) -> None:
    """Have the sharding specs of a written node name its operands of today, or go."""
    assert node.notes is not None
    names = {name: name for name in (*proto.input, *proto.output)}
    # A node that was built in another's place may have its operands in any order and layout.
    for old, new in ((node.notes.input, proto.input), (node.notes.output, proto.output)):
        if node.source is not None and len(old) == len(new):
            names.update(zip(old, new, strict=True))
    for placement in proto.device_configurations:
        specs: dict[str, bytes] = {}
        for spec in placement.sharding_spec:
            spec.tensor_name = names.get(spec.tensor_name, "")
            if spec.tensor_name:
                specs.setdefault(spec.tensor_name, spec.SerializeToString())
        del placement.sharding_spec[:]
        for data in specs.values():
            placement.sharding_spec.add().MergeFromString(data)
