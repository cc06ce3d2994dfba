"""What the shape rules share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim, Shape
from graphopt.ir.graph import Node, Value
from graphopt.ir.proto import TypeProto

MAX_ELEMENTS = 64  # integer tensors up to this size carry symbolic elements

Sizes = Sequence[Dim | None]  # None is a size that is not known


class Type(NamedTuple):
    dtype: int
    shape: Sizes | None = None
    container: TypeProto | None = None
    about: Sizes = ()  # what the sizes usually are, where they can't be proved


class Impossible(Exception):
    """The node fails whenever it runs."""


def type_of(value: Value) -> Type:
    return Type(value.dtype, value.shape, value.container)


def items(value: Value | None) -> list[Dim] | None:
    """The elements of a small integer or bool tensor, flattened."""
    if value is None:
        return None
    tensor = value.tensor
    if tensor is None:
        return None if value.elements is None else list(value.elements.flat)
    if tensor.dtype in dtypes.INDICES and tensor.size <= MAX_ELEMENTS:
        return list(tensor.numpy().ravel().tolist())
    if tensor.dtype == dtypes.BOOL and tensor.size <= MAX_ELEMENTS:
        return [int(item) for item in tensor.numpy().flat]
    return None


def argument_items(node: Node, name: str) -> list[Dim] | None:
    given = facts.argument(node, name)
    return items(given) if given is None or isinstance(given, Value) else list(given)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Impossible
    return axis % rank


def unknown_sizes(value: Value) -> Sizes | None:
    """The rank of `value` alone."""
    return None if value.shape is None else [None] * len(value.shape)


def broadcast_shapes(shapes: Iterable[Shape | None]) -> Shape | None:
    distinct = dict.fromkeys(shapes)
    known = [shape for shape in distinct if shape]
    if None in distinct:
        return None
    if len(known) <= 1:
        return known[0] if known else ()
    rank = max(map(len, known))
    return tuple(map(_broadcast, zip(*(padded(shape, rank) for shape in known), strict=True)))


def padded(shape: Shape, rank: int) -> Shape:
    """With leading ones, as broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


def spreads_to(small: Shape | None, large: Shape) -> bool:
    """Whether each size is 1 or the large shape's own, so that broadcasting can't fail."""
    if small is None or len(small) > len(large):
        return False
    return all(size in (1, full) for size, full in zip(small[::-1], large[::-1], strict=False))


def _broadcast(sizes: tuple[Dim, ...]) -> Dim:
    if len({size for size in sizes if isinstance(size, int) and size != 1}) > 1:
        raise Impossible
    return dims.broadcast(*sizes)
