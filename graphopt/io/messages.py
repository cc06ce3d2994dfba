"""Looks through protobuf messages of any type."""

from collections.abc import Iterator
from typing import Any

from graphopt.ir.proto import TensorProto


def tensors_in(message: Any) -> Iterator[TensorProto]:
    """At any depth, and the message itself if it is one."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, held in message.ListFields():
        for item in _items(held) if field.message_type else ():
            yield from tensors_in(item)


def differing_field(a: Any, b: Any) -> str | None:
    """The first field that differs, as `graph.node.name`. Unset is the same as empty."""
    for field in {field: None for each in (a, b) for field, _ in each.ListFields()}:
        mine, theirs = getattr(a, field.name), getattr(b, field.name)
        if field.message_type is None:
            # As text, since NaN is unequal to itself and 0.0 equal to -0.0.
            if repr(mine) != repr(theirs):
                return str(field.name)
        elif len(_items(mine)) != len(_items(theirs)):
            return str(field.name)
        else:
            for pair in zip(_items(mine), _items(theirs), strict=True):
                if inner := differing_field(*pair):
                    return f"{field.name}.{inner}"
    return None


def _items(held: Any) -> Any:
    return [held] if hasattr(held, "ListFields") else held
