"""Cuts the two spellings of a contest out of their graph, as small models that can be timed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphopt.ir import dims, facts
from graphopt.ir.contest import Contest
from graphopt.ir.dims import Dim
from graphopt.ir.facts import Trait
from graphopt.ir.graph import ABSENT, Model, Node, Value
from graphopt.ir.proto import ModelProto, TypeProto
from graphopt.ir.to_proto import Writer, type_of, write_tensor
from graphopt.runtimes import Openable

_IMAGE_RANK = 4
_REACH = 3  # nodes on each side: as far as a runtime looks when it fuses


class Region(NamedTuple):
    model: Openable
    inputs: dict[str, Value]


def both_regions(model: Model, contest: Contest) -> tuple[Region, Region]:
    """Each comes with the same neighbours, since a runtime fuses across a region's edge."""
    inside = {*contest.old, *contest.new}
    makers = _neighbours(contest.old, inside, lambda n: (v.producer for v in n.inputs))
    users = _neighbours(contest.old, inside, lambda n: (u for v in n.outputs for u in v.uses))
    around = list(dict.fromkeys((*makers, *users)))
    inside.update(around)
    results = (value for node in (*contest.old, *around) for value in node.outputs)
    outputs = [value for value in results if not inside.issuperset(value.uses)]
    return (
        cut_out(model, [*around, *contest.old], outputs),
        cut_out(model, [*around, *contest.new], outputs, contest.replaced),
    )


def _neighbours(
    nodes: Sequence[Node], inside: set[Node], step: Callable[[Node], Iterable[Node | None]]
) -> list[Node]:
    """Up to and with the nearest layers."""
    found: dict[Node, None] = {}
    for _ in range(_REACH):
        reached = dict.fromkeys(n for node in nodes for n in step(node) if n and _joins(n, node))
        fresh = [node for node in reached if node not in inside and node not in found]
        found |= dict.fromkeys(fresh)
        nodes = [node for node in fresh if not facts.has(node, Trait.LAYER)]
    return list(found)


def _joins(other: Node, node: Node) -> bool:
    is_known = all(value is ABSENT or value.shape is not None for value in other.inputs)
    computes = facts.traits(other.op) & (Trait.ELEMENTWISE | Trait.PRODUCT | Trait.CHANNELS_FIRST)
    return other.graph is node.graph and is_known and bool(computes)


def cut_out(
    model: Model,
    nodes: Sequence[Node],
    outputs: Iterable[Value],
    replaced: Mapping[Value, Value] | None = None,
) -> Region:
    proto = ModelProto(ir_version=max(model.header.ir_version, 4))
    versions = {node.domain: 1 for node in nodes} | model.opsets
    for domain, version in versions.items():
        proto.opset_import.add(domain=domain, version=version)
    writer, replaced = Writer(model), replaced or {}
    made = {value for node in nodes for value in node.outputs}
    used = (replaced.get(v, v) for node in nodes for v in (*node.inputs, *node.outputs) if v.name)
    names = {value: f"v{index}" for index, value in enumerate(dict.fromkeys(used))}
    writer.renamed = names | {old: names[new] for old, new in replaced.items() if new in names}
    inputs: dict[str, Value] = {}
    labels: dict[Dim, str] = {}
    for value in (value for value in names if value not in made):
        if value.tensor is not None:
            write_tensor(value.tensor, proto.graph.initializer.add())
            proto.graph.initializer[-1].name = names[value]
            continue
        inputs[names[value]] = value
        proto.graph.input.add(name=names[value], type=_labelled(value, labels))
    for value in (value for value in names if value in made and value.rank == _IMAGE_RANK):
        proto.graph.value_info.add(name=names[value], type=_labelled(value, labels))
    for node in sorted(nodes, key=lambda node: node.position):
        writer.node(node, proto.graph.node.add())
        proto.graph.node[-1].name = ""
    for name in dict.fromkeys(writer.renamed[v] for v in outputs if v in writer.renamed):
        proto.graph.output.add(name=name)
    return Region(Openable(proto.SerializeToString()), inputs)


def _labelled(value: Value, labels: dict[Dim, str]) -> TypeProto:
    """What a runtime makes of a region depends on which of its sizes are fixed, or equal."""
    declared = type_of(value)
    for dim, size in zip(declared.tensor_type.shape.dim, value.shape or (), strict=True):
        if dims.static([size]) is None:
            dim.dim_param = labels.setdefault(size, f"d{len(labels)}")
    return declared
