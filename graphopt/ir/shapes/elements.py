"""The symbolic elements of small integer tensors, which is where exporters compute shapes."""

from collections.abc import Callable

import numpy as np

from graphopt.ir import dims, dtypes, facts
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Node, Value
from graphopt.ir.kernels import KERNELS
from graphopt.ir.shapes.common import items
from graphopt.ir.tensor import Array


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Div truncates, so it is the floor only for what is not negative."""
    exact = dims.exact_quotient(a, b)
    if exact is not None:
        return exact
    return dims.floor_divide(a, b) if dims.at_least(a, 0) and dims.at_least(b, 0) and b else None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    if not (dims.at_least(a, 0) and dims.positive(b)):
        return None
    return a - b * dims.floor_divide(a, b)


def _where(condition: Dim, a: Dim, b: Dim) -> Dim | None:
    if isinstance(condition, int):
        return a if condition else b
    return a if a == b else None


_ARITHMETIC: dict[str, Callable[..., Dim | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _divide,
    "Mod": _remainder,
    "Neg": lambda a: -a,
    "Abs": lambda a: dims.maximum(a, -a),
    "Min": dims.minimum,
    "Max": dims.maximum,
    "Less": dims.is_less,
    "Greater": lambda a, b: dims.is_less(b, a),
    "LessOrEqual": lambda a, b: 1 - dims.is_less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - dims.is_less(a, b),
}
# These can't overflow, so they take any integer from the data too.
_LOGIC: dict[str, Callable[..., Dim | None]] = {
    "Equal": dims.is_equal,
    "Not": lambda a: 1 - a,
    "And": lambda a, b: a if a == b else a * b,
    "Or": lambda a, b: a if a == b else a + b - a * b,
    "Where": _where,
}


def symbolic_elements(node: Node) -> Array | None:
    """The elements of the first output, as an object array in which None is unknown."""
    op = node.op
    if op in ("Shape", "Size"):
        return _sizes(node)
    if op == "ConstantOfShape":
        return _filled(node)
    operands = (
        node.inputs if op in _ARITHMETIC or op in _LOGIC or op == "Concat" else node.inputs[:1]
    )
    arrays = [array for array in map(_elements, operands) if array is not None]
    if not arrays or len(arrays) != len(operands):
        return None
    if op in KERNELS:
        return KERNELS[op](node, arrays)
    if op == "Cast":
        return _map(lambda item: _cast(item, node.inputs[0].dtype, node.output.dtype), arrays)
    if op in _LOGIC:
        return _map(_LOGIC[op], arrays)
    if op in _ARITHMETIC:
        return _map(lambda *given: _without_overflow(_ARITHMETIC[op], *given), arrays)
    if op == "ReduceProd" and arrays[0].ndim == 1 and _reduces_vector(node):
        total = _without_overflow(lambda *given: dims.volume(given), *arrays[0])
        return np.full(dims.static(node.output.shape) or (), total, object)
    return None


def _reduces_vector(node: Node) -> bool:
    axes = facts.ints(node, "axes", ())
    return bool(axes) or (axes == () and not node.attrs.get("noop_with_empty_axes"))


def _elements(value: Value) -> Array | None:
    if value.tensor is None:
        return value.elements
    known = items(value)
    return None if known is None else np.array(known, object).reshape(value.tensor.shape)


def _map(function: Callable[..., Dim | None], arrays: list[Array]) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _without_overflow(function: Callable[..., Dim | None], *operands: Dim) -> Dim | None:
    result = function(*operands) if all(map(dims.is_sized, operands)) else None
    return result if result is not None and dims.is_sized(result) else None


def _cast(item: Dim, source: int, target: int) -> Dim | None:
    if target == dtypes.BOOL and source != dtypes.BOOL:
        return 1 - dims.is_equal(item, 0)
    return item if dtypes.holds_every(target, source) or dims.is_sized(item) else None


def _sizes(node: Node) -> Array | None:
    shape = node.inputs[0].shape
    if shape is None:
        return None
    if node.op == "Size":
        return np.array(dims.volume(shape), object)
    return np.array(shape[node.attrs.get("start", 0) : node.attrs.get("end")], object)


def _filled(node: Node) -> Array | None:
    shape = dims.static(node.output.shape)
    return (
        None if shape is None else np.full(shape, int(node.attrs["value"].numpy().item()), object)
    )
