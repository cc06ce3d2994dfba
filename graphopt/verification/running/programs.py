"""The graphs of a model that can run: inference, and each training step and initialization."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from graphopt.io.packing import Packed, unpack
from graphopt.ir.graph import Model
from graphopt.ir.needs import needed_nodes
from graphopt.ir.proto import GraphProto, ModelProto, NodeProto, ValueInfoProto
from graphopt.measure.protos import copied

if TYPE_CHECKING:
    from onnx import TrainingInfoProto

INFERENCE, START, STEP = "inference", "initialization", "training step"
NEXT = ".next"  # the suffix of the output that holds a variable's new value


@dataclass(frozen=True)
class Program:
    proto: ModelProto
    folder: str

    @cached_property
    def model(self) -> Model:
        return unpack(self.proto, self.folder)

    def needed(
        self, wanted: Collection[str], cuts: Collection[str] = ()
    ) -> tuple[list[NodeProto], set[str]]:
        """The nodes that run, in order, and the names that they read or that are wanted."""
        graph = self.model.graph
        values = {value.name: value for value in graph.values()}
        starts, given = ([values[n] for n in names if n in values] for names in (wanted, cuts))
        found = needed_nodes(starts, set(given), whole_subgraphs=True)
        nodes = [node for node in graph.nodes if node in found]
        read = {value.name for node in nodes for value in node.reads() if value.name}
        return [node.source for node in nodes if node.source], read.union(wanted)

    def cut(self, names: list[str]) -> "Program":
        """With these outputs. What is cut off need not be able to run."""
        proto = copied(self.proto)
        declared = {value.name: value for value in self.proto.graph.output}
        del proto.graph.node[:], proto.graph.output[:]
        proto.graph.node.extend(self.needed(names)[0])
        proto.graph.output.extend(
            declared.get(n) or ValueInfoProto(name=n) for n in dict.fromkeys(names)
        )
        return replace(self, proto=proto)

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.proto.graph.output]

    @property
    def state(self) -> list[str]:
        """The inputs that the next step takes from this step's outputs."""
        outputs = set(self.outputs)
        return [value.name for value in self.proto.graph.input if value.name + NEXT in outputs]


def programs_of(packed: Packed) -> dict[str, Program]:
    """The initializations come before the steps. A second of a kind is "training step 2"."""
    main = ModelProto.FromString(packed.message)
    infos = list(copied(main).training_info) if main.training_info else []
    del main.training_info[:]
    _unlist_weights(main)
    variables = {e.key for i in infos for e in (*i.update_binding, *i.initialization_binding)}
    starts = [_start(main, info) for info in infos if info.initialization_binding]
    stages = [info for info in infos if info.update_binding or info.algorithm.output]
    steps = [_step(main, info, variables) for info in stages]
    return {
        kind + f" {index + 1}" * (index > 0): Program(proto, packed.folder)
        for kind, protos in ((INFERENCE, [main]), (START, starts), (STEP, steps))
        for index, proto in enumerate(protos)
    }


def _start(main: ModelProto, info: "TrainingInfoProto") -> ModelProto:
    start = copied(main)
    start.graph.CopyFrom(info.initialization)
    del start.graph.output[:]
    _bind(start.graph, ((e.key, e.value) for e in info.initialization_binding))
    return start


def _step(main: ModelProto, info: "TrainingInfoProto", variables: set[str]) -> ModelProto:
    """The main graph followed by the algorithm, with the variables as inputs."""
    step = copied(main)
    step.graph.MergeFrom(info.algorithm)
    _bind(step.graph, ((e.key, e.value) for e in info.update_binding))
    _make_inputs(step.graph, variables)
    # What the bindings name is compared as the variable's next value.
    _drop_outputs(step.graph, {e.value for e in info.update_binding})
    return step


def _unlist_weights(proto: ModelProto) -> None:
    """Before IR version 4 every weight is listed as an input, but is not one."""
    if proto.ir_version < 4:
        weights = {tensor.name for tensor in proto.graph.initializer}
        inputs = [value for value in proto.graph.input if value.name not in weights]
        proto.graph.ClearField("input")
        proto.graph.input.extend(inputs)
        proto.ir_version = 4


def _bind(graph: GraphProto, bindings: Iterable[tuple[str, str]]) -> None:
    for variable, source in bindings:
        if source != variable + NEXT:
            graph.node.add(op_type="Identity", input=[source], output=[variable + NEXT])
        graph.output.add(name=variable + NEXT)


def _make_inputs(graph: GraphProto, variables: set[str]) -> None:
    unlisted = variables - {value.name for value in graph.input}
    for tensor in graph.initializer:
        if tensor.name in unlisted:
            graph.input.add(name=tensor.name).type.tensor_type.elem_type = tensor.data_type


def _drop_outputs(graph: GraphProto, names: set[str]) -> None:
    kept = {v.name: v for v in graph.output if v.name not in names or v.name.endswith(NEXT)}
    graph.ClearField("output")
    graph.output.extend(kept.values())
