"""The graphs of a model that can run: inference, and each training step and initialization."""

from collections.abc import Iterable
from dataclasses import dataclass

from graphopt.ir.proto import GraphProto, ModelProto
from graphopt.verification.messages import copied
from graphopt.verification.packing import Packed

INFERENCE = "inference"
NEXT = ".next"  # the suffix of the output that holds a variable's new value


@dataclass(frozen=True)
class Program:
    proto: ModelProto
    folder: str

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.proto.graph.output]

    @property
    def state(self) -> list[str]:
        """The inputs that the next step takes from this step's outputs."""
        outputs = set(self.outputs)
        return [value.name for value in self.proto.graph.input if value.name + NEXT in outputs]


def step_name(index: int) -> str:
    return f"training step {index + 1}" if index else "training step"


def start_name(index: int) -> str:
    return f"initialization {index + 1}" if index else "initialization"


def programs_of(packed: Packed) -> dict[str, Program]:
    """An initialization comes before its step."""
    main = ModelProto.FromString(packed.message)
    infos = list(copied(main).training_info) if main.training_info else []
    del main.training_info[:]
    _unlist_weights(main)
    found = {INFERENCE: main}
    for index, info in enumerate(infos):
        if info.initialization_binding:
            start = found[start_name(index)] = copied(main)
            start.graph.CopyFrom(info.initialization)
            del start.graph.output[:]
            _bind(start.graph, ((e.key, e.value) for e in info.initialization_binding))
        if info.HasField("algorithm"):
            step = found[step_name(index)] = copied(main)
            step.graph.MergeFrom(info.algorithm)
            _bind(step.graph, ((e.key, e.value) for e in info.update_binding))
            bound = {e.key for e in (*info.update_binding, *info.initialization_binding)}
            _make_inputs(step.graph, bound)
            # What the bindings name is compared as the variable's next value.
            _drop_outputs(step.graph, {e.value for e in info.update_binding})
    return {name: Program(proto, packed.folder) for name, proto in found.items()}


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
