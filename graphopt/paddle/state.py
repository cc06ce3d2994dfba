"""What each variable of a program stands for, at one point of its conversion."""

from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model, Node, Value
from graphopt.paddle.bindings import Binding, Dense, Scope, TensorArray
from graphopt.paddle.emitter import Emitter
from graphopt.paddle.program import ARRAY, Block, Operator, Program, element_type


class Forward(NamedTuple):
    """A converted operator, kept for its gradient."""

    inputs: dict[str, list[Binding]]
    outputs: dict[str, list[Binding]]
    nodes: list[Node]


class State(ABC):
    def __init__(self, program: Program, model: Model) -> None:
        self.program, self.model = program, model
        self.build = Emitter(model, model.graph)
        self.scope: Scope = ChainMap()
        self.readers = Counter(name for each in program.main.walk() for name in each.reads())
        self.trains = program.trains()
        self.forwards: dict[tuple[str, str], list[Forward]] = {}  # by type and output variable
        self.last_writes: dict[str, Value] = {}
        self.claimed: dict[Value, str] = {}  # the variable that a value stands for
        self.lookups: dict[str, tuple[str, bool]] = {}  # output -> table, is it marked distributed

    def find(self, name: str) -> Binding | None:
        """An array exists, empty, before anything is written to it."""
        declared = self.program.variables.get(name)
        return self.scope.get(name, TensorArray() if declared and declared.kind == ARRAY else None)

    def read(self, name: str) -> Binding:
        binding = self.find(name)
        if binding is None:
            raise GraphoptError(f"{name!r} is never written, or is an output that is not supported")
        return binding

    def is_read_once(self, value: Value) -> bool:
        return value not in self.claimed or self.readers[self.claimed[value]] == 1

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

    @abstractmethod
    def run(self, operators: Sequence[Operator]) -> None:
        """Convert these operators in the present scope."""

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
        self.claimed[value] = name
        main, earlier = self.model.graph, self.last_writes.get(name)
        if earlier is None or earlier.graph is not main or value.graph is main:
            self.last_writes[name] = value
        return value
