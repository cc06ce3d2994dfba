"""How far below the others a mask must put a key, so that its weight is exactly 0."""

import math

import numpy as np

from graphopt.ir import facts
from graphopt.ir.graph import Value
from graphopt.ir.tensor import Array
from graphopt.passes.fuse.attention_masks import HIDES
from graphopt.passes.matching import either_order
from graphopt.passes.scalars import scalar_step
from graphopt.passes.skip_padding.attentions import Attention

_UNDERFLOW = 110  # the exponential of a number that far below 0 is 0 in float32
_BEYOND_ANY_SCORE = -HIDES / 2


def hiding_gap(attention: Attention) -> float | None:
    """None if the mask isn't that deep. One of -10000 is, if the weights keep the scores small."""
    depth = attention.depth
    if depth > _BEYOND_ANY_SCORE:
        return _BEYOND_ANY_SCORE
    if depth <= _UNDERFLOW:
        return None
    last = (attention.query.rank or 0) - 1
    attrs = attention.nodes[0].attrs
    queries = _longest(attention.query, last, attrs.get("q_num_heads"))
    keys = _longest(
        attention.key, last if attention.steps is None else 2, attrs.get("kv_num_heads")
    )
    # One number serves all layers, so that they share the search for the padding.
    gap = 0.99 * depth
    return gap if 2 * attention.scale * queries * keys + _UNDERFLOW < gap else None


def _longest(operand: Value, axis: int, heads: int | None) -> float:
    """A bound on the length of one head's vector, which lies along this axis."""
    factor = 1.0
    while node := operand.made_by("Transpose", "Mul", "Div"):
        if node.op == "Transpose":
            operand, axis = node.inputs[0], (facts.permutation(node) or ())[axis]
        elif step := scalar_step(node):
            operand, factor = step.source, factor * abs(step.scale)
        else:
            break
    if operand.shape is None or axis != len(operand.shape) - 1:
        return math.inf
    width, projection = operand.shape[-1], _projection(operand.behind("Reshape"))
    if projection is None or not isinstance(width, int):
        return math.inf
    matrix, shift = projection
    width //= heads if heads and operand.rank == 3 else 1
    if not width or len(shift) % width or not np.isfinite(matrix).all():
        return math.inf
    by_head = matrix.T.reshape(-1, width, len(matrix))
    stretches = np.sqrt(np.linalg.eigvalsh(by_head @ by_head.transpose(0, 2, 1))[:, -1].clip(0))
    shifts = np.linalg.norm(shift.reshape(-1, width), axis=1)
    return factor * float((math.sqrt(len(matrix)) * stretches + shifts).max())


def _projection(value: Value) -> tuple[Array, Array] | None:
    """A and b, if each token is u @ A + b for some u whose mean square is at most 1."""
    width = (value.shape or (0,))[-1]
    if not isinstance(width, int):
        return None
    if node := value.made_by("LayerNormalization", "RMSNormalization"):
        gain, bias = (_vector(node.input(place), width) for place in (1, 2))
        is_by_token = node.attrs.get("axis", -1) in (-1, (value.rank or 0) - 1)
        if gain is None or bias is None or not is_by_token or value is not node.output:
            return None
        return np.diag(gain), bias
    if node := value.made_by("MatMul"):
        weight = node.inputs[1].array if node.inputs[1].rank == 2 else None
        before = None if weight is None else _projection(node.inputs[0])
        return before and (before[0] @ weight, before[1] @ weight)
    for source, addend in either_order(value.made_by("Add")):
        bias = _vector(addend, width)
        if bias is not None and (before := _projection(source)) and len(before[1]) == width:
            return before[0], before[1] + bias
    length = _of_embedding(value, width)
    if not math.isfinite(length):
        return None
    return np.eye(width) * length / math.sqrt(width), np.zeros(width)


def _of_embedding(value: Value, width: int) -> float:
    """A bound on the length of a sum of rows of tables."""
    if (value.shape or ())[-1:] != (width,):
        return math.inf
    if node := value.made_by("Add", "Sum"):
        return sum(_of_embedding(each, width) for each in node.inputs)
    lookup = value.made_by("Gather", "Slice")
    is_of_rows = lookup is not None and (lookup.op == "Slice" or not lookup.attrs.get("axis"))
    table = lookup.inputs[0] if lookup and is_of_rows else value
    if table.array is None or (table.shape or ())[-1:] != (width,) or (lookup and table.rank == 1):
        return math.inf
    return float(np.linalg.norm(table.array, axis=-1).max(initial=0))


def _vector(constant: Value | None, width: int) -> Array | None:
    """Zeros for an omitted one."""
    if constant is None:
        return np.zeros(width, np.float32)
    return constant.array if constant.shape == (width,) else None
