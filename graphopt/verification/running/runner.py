"""Runs a program with the runtime's optimizations off, so that its interior values can be seen."""

from collections.abc import Iterable, Mapping
from typing import Any

from graphopt.io.packing import unpack
from graphopt.ir import dtypes
from graphopt.ir.proto import GraphProto
from graphopt.ir.to_proto import model_to_proto
from graphopt.measure.protos import add_node, copied, defaulted
from graphopt.runtimes import Mode, Openable, ReferenceSession, Session, Values
from graphopt.verification.running.programs import Program

_AS_FLOAT = "#float"


class Runner:
    """Gives a program's outputs, and the interior values that are `watched`. Raises Refused."""

    def __init__(
        self, runtime: type[Session], program: Program, watched: Iterable[str] = ()
    ) -> None:
        proto, self.runtime = copied(program.proto), runtime
        self.outputs = list(dict.fromkeys(program.outputs))
        listed = set(self.outputs)
        watched = [name for name in watched if name not in listed]
        for name in watched:
            proto.graph.output.add(name=name)
        self._cast_inputs, self._cast_outputs = set[str](), set[str]()
        if runtime is ReferenceSession:
            proto = model_to_proto(unpack(proto, program.folder))  # it reads no linked file
        else:
            self._cast_inputs, self._cast_outputs = _float_interface(proto.graph)
        self._session = runtime(Openable(proto.SerializeToString(), program.folder), Mode.PLAIN)
        unreadable = self._session.unreadable()
        self.watched = [name for name in watched if name not in unreadable]

    def run(self, feeds: Mapping[str, Any], seconds: float) -> Values:
        """Feeds that the program has no input for are left out."""
        names = {n: n + _AS_FLOAT * (n in self._cast_outputs) for n in self.outputs + self.watched}
        feeds = {n + _AS_FLOAT * (n in self._cast_inputs): value for n, value in feeds.items()}
        values = self._session.run(feeds, seconds, list(names.values()))
        return {name: values[fetched] for name, fetched in names.items()}


def _float_interface(graph: GraphProto) -> tuple[set[str], set[str]]:
    """Cast the exotic inputs and outputs from and to float. Returns the names of both."""

    inputs: set[str] = set()
    outputs: set[str] = set()
    weights = defaulted(graph)
    for value in graph.input:
        declared = value.type.tensor_type
        if dtypes.is_exotic(declared.elem_type) and value.name not in weights:
            inputs.add(value.name)
            add_node(graph, "Cast", [value.name + _AS_FLOAT], value.name, to=declared.elem_type)
            value.name, declared.elem_type = value.name + _AS_FLOAT, dtypes.FLOAT
    for value in graph.output:
        declared = value.type.tensor_type
        if dtypes.is_exotic(declared.elem_type):
            if value.name not in inputs | outputs:
                add_node(graph, "Cast", [value.name], value.name + _AS_FLOAT, to=dtypes.FLOAT)
            outputs.add(value.name)
            value.name, declared.elem_type = value.name + _AS_FLOAT, dtypes.FLOAT
    return inputs, outputs
