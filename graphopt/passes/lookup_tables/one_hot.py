"""A product with one-hot rows is a lookup."""

import numpy as np

from graphopt.ir import dims, dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rules import rule
from graphopt.ir.tensor import Tensor
from graphopt.passes.matching import is_unscaled_product

_INTEGER_CLIP_OPSET = 12
_SUMMED_TYPES = dtypes.FLOATS | dtypes.INDICES


@rule("MatMul", "Gemm", since=9)
def one_hot_to_lookup(node: Node, build: Builder) -> Value | None:
    """MatMul(OneHot(ids), table) -> Gather(table, ids), with zeros for an id out of range"""
    hot, table, bias = node.inputs[0], node.inputs[1], node.input(2)
    cast = hot.made_by("Cast")
    one_hot = (cast.inputs[0] if cast else hot).made_by("OneHot")
    if one_hot is None or table.tensor is None or table.rank != 2 or not is_unscaled_product(node):
        return None
    ids, depth, values = one_hot.inputs
    flipped = bool(node.attrs.get("transB"))
    count = table.tensor.shape[flipped]
    if ids.dtype not in dtypes.INDICES or table.dtype not in _SUMMED_TYPES or not count:
        return None
    if one_hot.attrs.get("axis", -1) not in (-1, ids.rank) or depth.scalar != count:
        return None
    if values.array is None or values.array.tolist() != [0, 1]:
        return None
    # A transposed table would be stored twice; and 0 * inf puts NaN in every row of a product.
    if (flipped and table.only_user is None) or not _is_finite(table.tensor):
        return None
    if flipped:
        table = build.constant(np.ascontiguousarray(table.tensor.numpy().T), name=table.name)
    rows = _look_up(table, ids, count, build)
    return rows if bias is None else build.Add(rows, bias)


def _is_finite(tensor: Tensor) -> bool:
    dtype = dtypes.NATIVE[tensor.dtype]
    return all(np.isfinite(np.frombuffer(chunk, dtype)).all() for chunk in tensor.chunks())


def _look_up(table: Value, ids: Value, count: int, build: Builder) -> Value:
    """Both operators count a negative id from the end, but only OneHot takes one out of range."""
    if _is_in_range(ids, count):
        return build.Gather(table, ids)
    if build.opset >= _INTEGER_CLIP_OPSET:
        safe = build.Clip(ids, min=-count, max=count - 1)
        valid = build.Equal(safe, ids)
    else:
        below, above, first = (build.constant(n, ids.dtype) for n in (-count - 1, count, 0))
        valid = build.And(build.Greater(ids, below), build.Less(ids, above))
        safe = build.Where(valid, ids, first)
    valid = build.Unsqueeze(valid, axes=[-1 if ids.rank is None else ids.rank])
    return build.Where(valid, build.Gather(table, safe), build.constant(0, table.dtype))


def _is_in_range(ids: Value, count: int) -> bool:
    choice = ids.made_by("ArgMax", "ArgMin")
    if choice is None or choice.inputs[0].shape is None:
        return False
    size = choice.inputs[0].shape[choice.attrs.get("axis", 0)]
    return dims.positive(size) and dims.at_least(count, size)
