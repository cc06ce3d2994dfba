"""Where NaN and infinity can come from, in the inputs of an attention."""

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Node, Value
from graphopt.ir.tensor import Array

_REACH = 96  # values
_AFTER_PROJECTION = (*facts.VIEWS, "Transpose", "Expand", "Split", "Gather", "Add")
_KEEPS_FINITE = facts.ops_with(Trait.KEEPS_FINITE)
_ROW_NORMALIZATIONS = facts.ops_with(Trait.NORMALIZES, without=Trait.CHANNELS_FIRST)


def mask_numbers(mask: Value, reach: int = 3) -> Array | None:
    """All the numbers that a mask can hold, if they are known."""
    while node := mask.made_by(*facts.MOVES):
        mask = node.inputs[0]
    where = mask.made_by("Where") if reach else None
    if where is None:
        return None if mask.tensor is None else mask.tensor.numpy().ravel()
    a, b = (mask_numbers(side, reach - 1) for side in where.inputs[1:])
    return None if a is None or b is None else np.concatenate([a, b])


def fails_with_value(query: Value, key: Value, value: Value, mask: Value | None) -> bool:
    """Whether the scores can hold a NaN only when a whole row of `value` isn't finite either.

    That is so when all three are projections of one normalized value, which can't overflow them.
    """
    numbers = np.zeros(1) if mask is None else mask_numbers(mask)
    source = _projected_from(value)
    if numbers is None or not (numbers < np.inf).all() or source is None:
        return False
    return bool(source.made_by(*_ROW_NORMALIZATIONS)) and is_finite_with([query, key], value)


def is_finite_with(others: list[Value], value: Value) -> bool:
    """Whether, short of an overflow, they are finite if the projection `value` is."""
    source, reached = _projected_from(value), [*others]
    for each in reached:
        if each is source or each.dtype not in dtypes.FLOATS or each.tensor is not None:
            continue
        node = each.made_by(*_KEEPS_FINITE)
        if node is None or len(reached) > _REACH:
            return False
        reached += [given for given in node.inputs if given.name and given not in reached]
    return True


def _projected_from(value: Value) -> Value | None:
    """The value of which each element of this one is a weighted sum."""
    while node := value.made_by(*_AFTER_PROJECTION, *facts.MATRIX_PRODUCTS):
        varying = [
            each for each in node.inputs if each.tensor is None and each.dtype in dtypes.FLOATS
        ]
        if len(varying) != 1 or (node.op in ("Gather", "Split") and not _keeps_rows(node)):
            return None
        value = varying[0]
        if node.op in facts.MATRIX_PRODUCTS:
            return value if value is node.inputs[0] else None
    return None


def _keeps_rows(pick: Node) -> bool:
    """Whether it takes one of several projections that were computed together."""
    shape, axis = pick.inputs[0].shape, pick.attrs.get("axis", 0)
    if shape is None or (pick.op == "Gather" and pick.inputs[1].scalar is None):
        return False
    return shape[axis] in (2, 3) or (pick.op == "Split" and axis in (-1, len(shape) - 1))
