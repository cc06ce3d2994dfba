"""Variables, which `training_info` assigns to, and how one changes its format."""

from dataclasses import dataclass, field

import numpy as np

from graphopt.ir.builder import Builder
from graphopt.ir.graph import Graph, Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import Tensor
from graphopt.metadata.formats import record_variable
from graphopt.passes.variable_format.layouts import (
    Permutation,
    inverse,
    permuted_declaration,
    relaid_name,
    shape_of,
)


@dataclass(eq=False)
class Binding:
    """An assignment of a graph's output to a variable."""

    table: dict[str, str]  # the bindings that this is one of
    graph: Graph
    output: str
    is_update: bool

    @property
    def value(self) -> Value | None:
        return next((value for value in self.graph.outputs if value.name == self.output), None)


@dataclass(eq=False)
class State:
    value: Value
    bindings: list[Binding] = field(default_factory=list)

    @property
    def updates(self) -> list[Value]:
        bound = (binding.value for binding in self.bindings if binding.is_update)
        return [value for value in bound if value is not None]

    @property
    def can_change_format(self) -> bool:
        """Not if callers, a mark or a Gradient node know it by name, or a binding is unusual."""
        value = self.value
        if value.pinned or value.protected or value.shape is None:
            return False
        if value.is_output or value in value.graph.inputs:
            return False
        return all(
            (bound := binding.value) is not None
            and bound.graph is binding.graph
            and bound.rank in (value.rank, None)
            and not bound.pinned
            for binding in self.bindings
        )


def states(model: Model) -> dict[Value, State]:
    found: dict[Value, State] = {}
    for info in model.training:
        stored = [
            *model.graph.initializers,
            *(info.algorithm.initializers if info.algorithm else ()),
        ]
        variables = {value.name: value for value in stored if value.default is not None}
        for table, graph in (
            (info.update_binding, info.algorithm),
            (info.initialization_binding, info.initialization),
        ):
            for name in filter(variables.__contains__, table):
                # With no graph to give the output, the binding has no value.
                binding = Binding(
                    table, graph or Graph(""), table[name], table is info.update_binding
                )
                found.setdefault(variables[name], State(variables[name])).bindings.append(binding)
    return found


def transpose_variable(rewriter: Rewriter, build: Builder, state: State, perm: Permutation) -> None:
    """Store the variable transposed. Its readers and its bindings get a Transpose each."""
    old = state.value
    new = store_transposed(build, state, perm)
    build.graph, build.position = old.graph, 0
    rewriter.replace(old, build.Transpose(new, perm=inverse(perm)))
    for binding in state.bindings:
        transpose_binding(rewriter, build, binding, new, perm)


def store_transposed(build: Builder, state: State, perm: Permutation) -> Value:
    """Put a transposed variable with a new name in the place of the old, under its bindings."""
    model, old = build.model, state.value
    assert old.default is not None
    new = Value(model.fresh_name(relaid_name(old)), old.graph, old.dtype)
    new.default = Tensor.of(np.ascontiguousarray(old.default.numpy().transpose(perm)))
    new.shape = tuple(shape_of(old)[axis] for axis in perm)
    del old.graph.initializers[old]
    old.graph.initializers[new] = None
    for binding in state.bindings:
        del binding.table[old.name]
        binding.table[new.name] = binding.output
    record_variable(model, new.name, old.name, perm)
    state.value = new
    return new


def transpose_binding(
    rewriter: Rewriter, build: Builder, binding: Binding, variable: Value, perm: Permutation
) -> None:
    graph, old = binding.graph, binding.value
    assert old is not None
    build.graph, build.position = graph, graph.sink.position
    new = build.Transpose(old, perm=perm)
    new.name = binding.table[variable.name] = build.model.fresh_name(relaid_name(old))
    if declared := permuted_declaration(graph.declared_outputs.get(old.name), perm):
        graph.declared_outputs[new.name] = declared
    still_bound = binding.output in binding.table.values()
    outputs = [new if value is old and not still_bound else value for value in graph.outputs]
    rewriter.set_inputs(graph.sink, [*outputs, new] if still_bound else outputs)
    binding.output = new.name
