"""A step takes one node across one version at which its operator changed."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphopt.ir import dims, facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.proto import AttributeProto


class Unconvertible(Exception):
    """The message says why."""


# Gives what takes the node's place, in the builder's opset; None if the node is right as it is.
Step = Callable[[Node, Builder], Node | Value | Sequence[Value] | None]
_Step = TypeVar("_Step", bound=Step)
_Fact = TypeVar("_Fact")


class Steps(dict[tuple[int, str], Step]):
    """By the version of a change, and the operator."""

    def at(self, version: int, *ops: str) -> Callable[[_Step], _Step]:
        def register(step: _Step) -> _Step:
            self.update({(version, op): step for op in ops})
            return step

        return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unconvertible(reason)


def known(fact: _Fact | None, what: str) -> _Fact:
    if fact is None:
        raise Unconvertible(f"its {what} is not known before it runs")
    return fact


def attribute(node: Node, name: str, default: Any = None) -> Any:
    """In a function, an attribute may be a reference to one of the caller's."""
    given = node.attrs.get(name, default)
    require(not isinstance(given, AttributeProto), f"its {name} is set by the caller")
    return given


def constant_ints(value: Value, what: str) -> tuple[int, ...]:
    """Nothing has been folded yet, so this also takes what shape analysis has worked out."""
    proved = None if value.elements is None else dims.static(value.elements.flat)
    return tuple(known(value.array, what).ravel().tolist()) if proved is None else proved


def has_more_outputs(node: Node) -> bool:
    return any(value.name for value in node.outputs[1:])


def revised(node: Node, build: Builder, **changes: Any) -> Node | None:
    """As `build.like`, but None if the node has these arguments already."""
    same = all(facts.argument(node, name) == given for name, given in changes.items())
    return None if same else build.like(node, None, **changes)


def rebuilt(
    node: Node, build: Builder, op: str, inputs: Sequence[Any] | None = None, **changes: Any
) -> Value:
    """As `build.like`, for another operator or for the first output alone."""
    made = build.node(op, node.inputs if inputs is None else inputs, node.attrs | changes)
    build.ancestors[made] = node
    return made.output


def is_last_that_counts(value: Value, axis: int) -> bool:
    """Whether each axis after this one has the size 1."""
    if axis == -1:
        return True
    return value.shape is not None and all(size == 1 for size in value.shape[axis:][1:])
