"""Where NaN and infinity can come from, in the inputs of an attention."""

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array

_REACH = 96  # values
_KEEPS_FINITE = facts.ops_with(Trait.KEEPS_FINITE)
_ROW_NORMALIZATIONS = facts.ops_with(Trait.NORMALIZES, without=Trait.CHANNELS_FIRST)


def mask_numbers(mask: Value) -> Array | None:
    """All the numbers that a mask can hold, if they are known."""
    while node := mask.made_by(*facts.MOVES):
        mask = node.inputs[0]
    where = mask.made_by("Where")
    arrays = [value.array for value in (where.inputs[1:] if where else [mask])]
    known = [array.ravel() for array in arrays if array is not None]
    return np.concatenate(known) if len(known) == len(arrays) else None


def fails_with_value(query: Value, key: Value, value: Value, mask: Value | None) -> bool:
    """Whether the scores can hold a NaN only when a whole row of `value` isn't finite either.

    That is so when all three are projections of one normalized value, which can't overflow them.
    """
    numbers = np.zeros(1) if mask is None else mask_numbers(mask)
    source = _projected_from(value)
    if numbers is None or not (numbers < np.inf).all() or source is None:
        return False
    reached = [query, key]
    for each in reached:
        if each is source or each.dtype not in dtypes.FLOATS or each.tensor is not None:
            continue
        node = each.made_by(*_KEEPS_FINITE)
        if node is None or len(reached) > _REACH:
            return False
        reached += [given for given in node.inputs if given.name and given not in reached]
    return True


def _projected_from(value: Value) -> Value | None:
    """The normalized value of which each element of this one is a weighted sum."""
    while node := value.made_by("Reshape", "Transpose", "Split", "Add", "MatMul", "Gemm"):
        varying = [
            each for each in node.inputs if each.tensor is None and each.dtype in dtypes.FLOATS
        ]
        if len(varying) != 1:
            return None
        value = varying[0]
        if node.op in facts.MATRIX_PRODUCTS:
            return (
                value if value is node.inputs[0] and value.made_by(*_ROW_NORMALIZATIONS) else None
            )
    return None
