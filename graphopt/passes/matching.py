"""Questions that many rules ask about a value's neighbourhood."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Shape
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.shapes.common import padded

_UNIFORM_LIMIT = 1 << 16  # elements; a larger weight is not read just to see if it is uniform
_SIGN_LOOKAHEAD = 32  # values
_FEW_STEPS = 16  # nodes
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Cast"})


def uniform(value: Value) -> Any:
    """The one number that every element is, else None."""
    tensor = value.tensor
    if tensor is None:
        if fill := value.made_by("ConstantOfShape"):
            given = fill.attrs.get("value")
            return 0.0 if given is None else given.numpy().item()
        expand = value.made_by("Expand")
        return expand and expand.inputs[0].scalar
    if tensor.size == 1:
        return value.scalar
    if tensor.dtype not in dtypes.NATIVE or not 0 < tensor.size <= _UNIFORM_LIMIT:
        return None
    flat = tensor.numpy().reshape(-1)
    bits = np.ascontiguousarray(flat).view(f"u{flat.itemsize}")
    return flat[0].item() if bits[0] == bits[-1] and (bits == bits[0]).all() else None


def either_order(node: Node | None) -> Iterator[tuple[Value, Value]]:
    """The two operands, and for a commutative operator also swapped."""
    if node is not None and len(node.inputs) == 2:
        a, b = node.inputs
        yield a, b
        if Trait.COMMUTATIVE in facts.traits(node.op):
            yield b, a


def fits_into(small: Shape | None, large: Shape | None) -> bool:
    """Whether broadcasting `small` against `large` gives `large`."""
    if small == ():
        return True
    if small is None or large is None or len(small) > len(large):
        return False
    pairs = zip(padded(small, len(large)), large, strict=True)
    return all(size == 1 or dims.broadcast(size, other) == other for size, other in pairs)


def same_shape(a: Value, b: Value) -> bool:
    return a.shape is not None and a.shape == b.shape


def axes_of(node: Node, rank: int | None) -> list[int] | None:
    """The constant `axes`, counted from the front and sorted; None if omitted or unknown."""
    axes = facts.ints(node, "axes")
    if not axes or (rank is None and min(axes) < 0):
        return None
    return sorted(axis + (rank or 0) if axis < 0 else axis for axis in axes)


def is_unscaled_product(node: Node) -> bool:
    """A MatMul, or a Gemm that scales nothing and does not transpose its data."""
    attrs = node.attrs
    return attrs.get("alpha", 1) == attrs.get("beta", 1) == 1 and not attrs.get("transA")


def sign_of_zero_matters(value: Value) -> bool:
    """Whether a division downstream could tell 0.0 from -0.0 in this value."""
    reached = [value]
    for each in reached:
        for user in each.uses:
            if user.op in ("Reciprocal", "Pow") or (user.op == "Div" and user.inputs[1] is each):
                return True
            hidden = user.graph.owner is not None if user.is_sink else user.subgraphs
            traits = facts.traits(user.op)
            if hidden or len(reached) > _SIGN_LOOKAHEAD or not (traits or user.is_sink):
                return True
            # Sums of products, softmax and normalization make numbers of their own.
            if traits & (Trait.ELEMENTWISE | Trait.MOVES_DATA) or user.op in ("Concat", "Pad"):
                reached += [output for output in user.outputs if output not in reached]
    return False


def closely_follows(node: Node, *ops: str) -> bool:
    """Whether a few arithmetic steps lead from such an operator to the node: a quick first test."""
    reached = [node]
    for each in islice(reached, _FEW_STEPS):
        for maker in [value.producer for value in each.inputs if value.producer is not None]:
            if maker.op in ops:
                return True
            if maker.op in _ARITHMETIC and maker not in reached:
                reached.append(maker)
    return False
