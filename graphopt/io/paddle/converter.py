"""Runs the converters over a block, and keeps track of what each variable stands for."""

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphopt.errors import GraphoptError, about
from graphopt.io.paddle.bindings import Binding, Dense, Scope, TensorArray
from graphopt.io.paddle.call import Call, Entry, MissingLevels, Output, Result
from graphopt.io.paddle.emitter import Emitter
from graphopt.io.paddle.program import ARRAY, MALFORMED, Block, Operator, Program, element_type
from graphopt.ir.graph import Model, Node, Value

GRADIENT = "@GRAD"
_NO_VARIABLE = "@EMPTY@"


class Forward(NamedTuple):
    """A converted operator, kept for its gradient."""

    inputs: dict[str, list[Binding]]
    outputs: dict[str, list[Binding]]
    nodes: list[Node]


class Converter:
    def __init__(self, program: Program, model: Model, table: Mapping[str, Entry]) -> None:
        self.program, self.model, self.table = program, model, table
        self.build = Emitter(model, model.graph)
        self.scope: Scope = ChainMap()
        operators = list(program.main.walk())
        self.readers = Counter(name for operator in operators for name in operator.reads())
        self.trains = any(GRADIENT in slot for operator in operators for slot in operator.inputs)
        self.forwards: dict[tuple[str, str], list[Forward]] = {}  # by type and output variable
        self.last_writes: dict[str, Value] = {}
        self.claimed: set[Value] = set()  # values that stand for a variable already
        self.lookups: dict[str, tuple[str, bool]] = {}  # output -> table, is it marked distributed
        self.missing: MissingLevels | None = None

    def find(self, name: str) -> Binding | None:
        """An array exists, empty, before anything is written to it."""
        declared = self.program.variables.get(name)
        return self.scope.get(name, TensorArray() if declared and declared.kind == ARRAY else None)

    def read(self, name: str) -> Binding:
        binding = self.find(name)
        if binding is None:
            raise GraphoptError(f"{name!r} is never written, or is an output that is not supported")
        return binding

    def write(self, name: str, binding: Binding) -> Binding:
        if isinstance(binding, Dense):
            binding = replace(binding, value=self._claim(name, binding.value))
        self.scope[name] = binding
        return binding

    def run_block(self, block: Block, given: Mapping[str, Binding] | None = None) -> Scope:
        """Convert in a scope of its own, which is returned."""
        outer, self.scope = self.scope, self.scope.new_child(dict(given or {}))
        try:
            self.run(block.operators)
            return self.scope
        finally:
            self.scope = outer

    def run(self, operators: Sequence[Operator]) -> None:
        for operator in operators:
            label = next((f" that writes {name!r}" for name in operator.writes()), "")
            with about(f"the {operator.type}{label}"):
                try:
                    self._convert(operator, self.table[operator.type])
                except MissingLevels as error:
                    self.missing = error
                    raise
                except MALFORMED as error:
                    raise GraphoptError(
                        "its inputs, outputs or attributes are malformed"
                    ) from error

    def _convert(self, operator: Operator, entry: Entry) -> None:
        call, first = Call(operator, self), len(self.build.nodes)
        outputs = {}
        for slot, output in _by_slot(entry.convert(call, self.build), entry.out).items():
            names = operator.outputs.get(slot, [])
            lod = entry.lod if slot == entry.out else None
            made = [_as_binding(each, call, lod) for each in _as_list(output)] if names else []
            outputs[slot] = [
                each if name == _NO_VARIABLE else self.write(name, each)
                for name, each in zip(names, made, strict=True)
            ]
        call.require_all_read()
        nodes = [node for node in self.build.nodes[first:] if node.graph is self.build.graph]
        # A branch that is never taken may be impossible.
        if self.build.graph is self.model.graph and any(node.suspect for node in nodes):
            raise GraphoptError("the shapes of its inputs don't fit each other or its attributes")
        if self.trains:
            forward = Forward(call.taken, outputs, nodes)
            for name in operator.writes():
                self.forwards.setdefault((operator.type, name), []).append(forward)

    def _claim(self, name: str, value: Value) -> Value:
        """A Value for this write alone, whose rank is known if Paddle declares one."""
        build, declared = self.build, self.program.variables.get(name)
        # Paddle had no tensors of rank 0 before 2.5.
        if declared is not None and value.rank == 0 and declared.shape == (1,):
            value = build.Unsqueeze(value, axes=[0])
        elif value in self.claimed or value.graph is not build.graph or value in build.graph.inputs:
            value = build.Identity(value)
        if declared is not None and (value.shape is None or not value.dtype):
            sizes = value.shape or [None] * len(declared.shape)
            build.assume(value, value.dtype or element_type(declared.dtype), sizes)
        value.name = self.model.fresh_name(name)
        self.claimed.add(value)
        main, earlier = self.model.graph, self.last_writes.get(name)
        if earlier is None or earlier.graph is not main or value.graph is main:
            self.last_writes[name] = value
        return value


def _by_slot(result: Result, main: str) -> Mapping[str, Output]:
    if isinstance(result, Mapping):
        return result
    return {} if result is None else {main: result}


def _as_list(output: Output) -> Sequence[Value | Binding]:
    return output if isinstance(output, Sequence) else [output]


def _as_binding(output: Value | Binding, call: Call, lod: str | None) -> Binding:
    if not isinstance(output, Value):
        return output
    return Dense(output) if lod is None else call.with_lod(output, lod)
