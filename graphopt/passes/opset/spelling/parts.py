"""Small pieces that several spellings are made of."""

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.passes.opset.steps import known


def type_of(value: Value) -> int:
    return known(value.dtype or None, "type")


def widened(build: Builder, value: Value) -> Value:
    """Kernels work on half precision in float32, and round once."""
    return value if type_of(value) == dtypes.DOUBLE else build.cast(value, dtypes.FLOAT)


def fixed_size(value: Value, axis: int) -> int | None:
    size = value.shape[axis] if value.shape else None
    return size if isinstance(size, int) else None


def size_of(build: Builder, value: Value, axis: int) -> Value:
    """As a scalar."""
    if (size := fixed_size(value, axis)) is not None:
        return build.ints(size)
    return build.Gather(build.Shape(value), build.ints(axis % value.rank if value.rank else axis))


def places_along(build: Builder, value: Value, axis: int) -> Value:
    """0, 1, 2 and so on, as many as the axis is long."""
    return build.Range(build.ints(0), size_of(build, value, axis), build.ints(1))


def split_heads(build: Builder, value: Value, heads: int) -> Value:
    """[batch, length, heads * width] -> [batch, length, heads, width]"""
    hidden = fixed_size(value, 2)
    return build.Reshape(value, shape=[0, 0, heads, hidden // heads if hidden else -1])
