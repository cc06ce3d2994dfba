"""Constant nodes become initializers, and equal initializers become one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from graphopt.ir import forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.references import home_of
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import rule
from graphopt.ir.tensor import LARGE, Tensor

_SAMPLE = 256  # bytes that are compared before a whole weight is hashed


@rule("Constant")
def lift_constant(node: Node, build: Builder) -> Value | None:
    tensor = node.output.tensor
    stays = node.output.is_output or node.output.protected
    return None if tensor is None or stays else build.constant(tensor)


def tidy_constants(rewriter: Rewriter) -> None:
    rewriter.apply([lift_constant])
    by_role = not rewriter.may_make(forms.SHARED_ARGUMENT)
    for first, *others in _equal_groups(_candidates(rewriter.model, by_role)):
        for other in others:
            if rewriter.allows("share_weight", other):
                with rewriter.edit("share_weight", other):
                    home = next(filter(other.graph.sees, first.graph.scopes()))
                    if home is not first.graph:
                        rewriter.move(first, home)
                    rewriter.replace(other, first)


def _candidates(model: Model, by_role: bool) -> Iterable[tuple[Hashable, Value, Tensor]]:
    """Each constant, with the scope in which it may be shared."""
    for graph in model.graphs():
        home = home_of(graph)
        for value in graph.initializers:
            tensor = value.tensor
            if tensor is None or value.is_output or value.pinned or value.protected:
                continue
            # Runtimes infer shapes from a small constant only in the graph that holds it.
            if not value.annotations:
                roles = frozenset(forms.role_of(value, user) for user in value.uses if by_role)
                yield (home if tensor.nbytes >= LARGE else graph, roles), value, tensor


def _equal_groups(candidates: Iterable[tuple[Hashable, Value, Tensor]]) -> list[list[Value]]:
    similar: dict[Hashable, list[tuple[Value, Tensor]]] = defaultdict(list)
    for scope, value, tensor in candidates:
        similar[scope, tensor.dtype, tensor.shape, tensor.head(_SAMPLE)].append((value, tensor))
    equal: dict[Hashable, list[Value]] = defaultdict(list)
    for key, members in similar.items():
        for value, tensor in members if len(members) > 1 else ():
            equal[key, tensor.digest()].append(value)
    return [group for group in equal.values() if len(group) > 1]
