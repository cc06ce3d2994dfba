"""The part of a program that computes some values, cut off where others are given."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from graphopt.ir import dtypes
from graphopt.ir.from_proto import copy_without
from graphopt.ir.proto import AttributeProto, GraphProto, ModelProto
from graphopt.measure.protos import (
    defaulted,
    import_standard_operators,
    subgraphs,
    walk,
)
from graphopt.runtimes import Session, Values
from graphopt.verification.running.programs import Program
from graphopt.verification.running.runner import Runner

_OWN = "#own"  # what the excerpt itself computes for a value that its users are given
_EXACT = "#exact"  # a value before its noise


class Excerpt:
    def __init__(
        self,
        program: Program,
        runtime: type[Session],
        wanted: Collection[str],
        cuts: Mapping[str, int],
        noise: Mapping[str, tuple[int, float]],
    ) -> None:
        """`cuts` has the type of each given value; `noise` a type and a relative amount."""
        source = program.proto.graph
        proto: ModelProto = copy_without(program.proto, "graph")
        import_standard_operators(proto)
        graph = proto.graph
        graph.name = "excerpt"
        nodes, read = program.needed(wanted, cuts)
        weights = defaulted(source)
        inner_noise = noise
        noise = {name: how for name, how in noise.items() if name in read and name not in weights}
        graph.initializer.extend(t for t in source.initializer if t.name in read)
        graph.sparse_initializer.extend(
            s for s in source.sparse_initializer if s.values.name in read
        )
        graph.input.extend(value for value in source.input if value.name in read)
        for name in (name for name in cuts if name in read):
            graph.input.add(name=name).type.tensor_type.elem_type = cuts[name]
        self.fed = {
            value.name: value.name + _EXACT * (value.name in noise) for value in graph.input
        }
        for value in graph.input:
            if value.name in noise:
                _add_noise(graph, value.name, *noise[value.name])
                value.name += _EXACT
        for node in nodes:
            graph.node.append(node)
            graph.node[-1].output[:] = [
                name + (_OWN if name in cuts else _EXACT if name in noise else "")
                for name in node.output
            ]
            for name in node.output:
                if name in noise and name not in cuts:
                    _add_noise(graph, name, *noise[name])
        for inner in [each for node in walk(graph.node) for each in subgraphs(node)]:
            _add_inner_noise(inner, inner_noise)
        self.fetched = {name: name + _OWN * (name in cuts) for name in wanted}
        declared = {value.name: value.type.tensor_type.elem_type for value in source.output}
        for name, fetched in self.fetched.items():
            output = graph.output.add(name=fetched)
            if declared.get(name):
                output.type.tensor_type.elem_type = declared[name]
        self.runner = Runner(runtime, replace(program, proto=proto))

    def run(self, known: Mapping[str, Any], seconds: float) -> Values:
        feeds = {fed: known[name] for name, fed in self.fed.items() if name in known}
        values = self.runner.run(feeds, seconds)
        return {name: values[fetched] for name, fetched in self.fetched.items()}


def _add_inner_noise(graph: GraphProto, noise: Mapping[str, tuple[int, float]]) -> None:
    nodes = [graph.node.pop(0) for _ in range(len(graph.node))]
    for node in nodes:
        noisy = [name for name in node.output if name in noise]
        node.output[:] = [name + _EXACT * (name in noisy) for name in node.output]
        graph.node.append(node)
        for name in noisy:
            _add_noise(graph, name, *noise[name])


def _add_noise(graph: GraphProto, name: str, dtype: int, amount: float) -> None:
    exact, drawn, factor = name + _EXACT, f"{name}#drawn", f"{name}#factor"
    draw = graph.node.add(op_type="RandomUniformLike", input=[exact], output=[drawn])
    seed = zlib.crc32(name.encode()) % 2**24
    for key, number in (("low", 1 - amount), ("high", 1 + amount), ("seed", seed)):
        draw.attribute.add(name=key, type=AttributeProto.FLOAT, f=number)
    draw.attribute.add(name="dtype", type=AttributeProto.INT, i=dtypes.FLOAT)
    cast = graph.node.add(op_type="Cast", input=[drawn], output=[factor])
    cast.attribute.add(name="to", type=AttributeProto.INT, i=dtype)
    graph.node.add(op_type="Mul", input=[exact, factor], output=[name])
