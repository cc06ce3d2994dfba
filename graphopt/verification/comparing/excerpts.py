"""The part of a program that computes some values, cut off where others are given."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from graphopt.ir import dtypes
from graphopt.ir.from_proto import copy_without
from graphopt.ir.proto import GraphProto, ModelProto
from graphopt.measure.probes import Place, intercept
from graphopt.measure.protos import (
    add_node,
    defaulted,
    import_standard_operators,
)
from graphopt.runtimes import Session, Values
from graphopt.verification.running.programs import Program
from graphopt.verification.running.runner import Runner

_OWN = "#own"  # what the excerpt itself computes for a value that its users are given
_FED = "#fed"  # an input before its noise


class Excerpt:
    def __init__(
        self,
        program: Program,
        runtime: type[Session],
        wanted: Collection[str],
        cuts: Mapping[str, int],
        noise: Mapping[Place, tuple[int, float]],
    ) -> None:
        """`cuts` has the type of each given value; `noise` a type and a relative amount."""
        source = program.proto.graph
        proto: ModelProto = copy_without(program.proto, "graph")
        import_standard_operators(proto)
        graph = proto.graph
        graph.name = "excerpt"
        nodes, read = program.needed(wanted, cuts)
        graph.initializer.extend(t for t in source.initializer if t.name in read)
        graph.sparse_initializer.extend(
            s for s in source.sparse_initializer if s.values.name in read
        )
        graph.input.extend(value for value in source.input if value.name in read)
        for name in (name for name in cuts if name in read):
            graph.input.add(name=name).type.tensor_type.elem_type = cuts[name]
        for node in nodes:
            graph.node.append(node)
            graph.node[-1].output[:] = [name + _OWN * (name in cuts) for name in node.output]
        self.fed, weights = {value.name: value.name for value in graph.input}, defaulted(source)
        for value in graph.input:
            if Place(value.name) in noise and value.name not in weights:
                self.fed[value.name] += _FED
                add_node(graph, "Identity", [value.name + _FED], value.name)
                value.name += _FED
        noise = {_in_excerpt(place, cuts): amount for place, amount in noise.items()}
        intercept(
            graph, noise, lambda at, place, exact: _add_noise(at, place, exact, *noise[place])
        )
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


def _in_excerpt(place: Place, cuts: Collection[str]) -> Place:
    """A branch is known by its node's output, which has another name where it is given."""
    if not place.scope or place.scope[0][0] not in cuts:
        return place
    (owner, attribute), *inner = place.scope
    return Place(place.name, ((owner + _OWN, attribute), *inner))


def _add_noise(graph: GraphProto, place: Place, exact: str, dtype: int, amount: float) -> None:
    name, seed = place.name, float(zlib.crc32(place.name.encode()) % 2**24)
    limits = {"low": 1 - amount, "high": 1 + amount, "seed": seed, "dtype": dtypes.FLOAT}
    drawn = add_node(graph, "RandomUniformLike", [exact], f"{name}#drawn", **limits)
    factor = add_node(graph, "Cast", [drawn], f"{name}#factor", to=dtype)
    add_node(graph, "Mul", [exact, factor], name)
