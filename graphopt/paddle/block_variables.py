"""Takes variables through the inputs and outputs of If and Loop."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.ir.proto import TypeProto
from graphopt.ir.shapes.common import Type
from graphopt.paddle.bindings import Binding, Dense, TensorArray, TensorType
from graphopt.paddle.emitter import Emitter, rank


def form_of(dense: Dense) -> TensorType:
    rank(dense.value)
    return TensorType(dense.value.dtype, dense.value.shape or (), len(dense.lod))


def fixed(form: TensorType) -> TensorType:
    """Without symbols, which mean something else in each pass of a loop."""
    return replace(form, shape=tuple(s if isinstance(s, int) else None for s in form.shape))


def widen(old: TensorType, new: TensorType) -> TensorType:
    """What holds for both. Offsets survive only if both have as many levels.

    Paddle fills a variable that has no value yet with one element of any type and rank.
    """
    count = max(len(old.shape), len(new.shape))
    shapes = [(1,) * count if set(form.shape) <= {1} else form.shape for form in (old, new)]
    if len(shapes[0]) != len(shapes[1]):
        raise GraphoptError("a variable changes its rank, which is not supported")
    if old.dtype != new.dtype and not set(old.shape) <= {1}:
        raise GraphoptError("a variable changes its type, which is not supported")
    shape = tuple(a if a == b else None for a, b in zip(*shapes, strict=True))
    return TensorType(new.dtype, shape, old.levels if old.levels == new.levels else 0)


def conform(b: Emitter, dense: Dense, form: TensorType) -> Dense:
    value = b.unsqueeze(dense.value, range(len(form.shape) - rank(dense.value)))
    return Dense(b.cast(value, form.dtype), dense.lod[: form.levels])


def blank(b: Emitter, form: TensorType) -> Dense:
    """Stands in where a variable has no value."""
    sizes = [size if isinstance(size, int) and axis else 0 for axis, size in enumerate(form.shape)]
    lod = tuple(b.ints([0]) for _ in range(form.levels))
    return Dense(b.constant(np.zeros(sizes), form.dtype), lod)


def empty_sequences(b: Emitter, entry: TensorType) -> tuple[Value, ...]:
    return tuple(b.SequenceEmpty(dtype=each) for each in _element_types(entry))


def _element_types(form: TensorType) -> list[int]:
    return [form.dtype, *[dtypes.INT64] * form.levels]


class Carried(NamedTuple):
    """How one variable travels: as a tensor and its offsets, or as an array's sequences."""

    form: TensorType
    is_array: bool

    @classmethod
    def of(cls, binding: Binding | None) -> "Carried | None":
        """None while there is nothing to carry."""
        if isinstance(binding, Dense):
            return cls(form_of(binding), False)
        if isinstance(binding, TensorArray):
            return None if binding.entry is None else cls(binding.entry, True)
        if binding is not None:
            raise GraphoptError("a rank table or its steps can't leave the block that makes them")
        return None

    def join(self, other: "Carried | None") -> "Carried":
        if other is None:
            return self
        if other.is_array != self.is_array:
            raise GraphoptError("a variable is both a tensor and an array")
        return Carried(widen(other.form, self.form), self.is_array)

    def pack(self, b: Emitter, binding: Binding | None) -> list[Value]:
        if self.is_array:
            sequences = binding.sequences if isinstance(binding, TensorArray) else ()
            return list(sequences[: 1 + self.form.levels] or empty_sequences(b, self.form))
        dense = conform(b, binding, self.form) if isinstance(binding, Dense) else None
        dense = dense or blank(b, self.form)
        return [dense.value, *dense.lod]

    def types(self) -> list[Type]:
        if not self.is_array:
            offsets = [Type(dtypes.INT64, [None])] * self.form.levels
            return [Type(self.form.dtype, self.form.shape), *offsets]
        containers = []
        for dtype in _element_types(self.form):
            containers.append(TypeProto())
            containers[-1].sequence_type.elem_type.tensor_type.elem_type = dtype
        return [Type(dtypes.UNKNOWN, None, container) for container in containers]

    def unpack(self, b: Emitter, values: Iterator[Value]) -> Binding:
        """Takes as many values as `pack` gives."""
        taken = []
        for found in self.types():
            taken.append(next(values))
            b.analysis.settle(taken[-1], found)
        if self.is_array:
            return TensorArray(tuple(taken), self.form)
        return Dense(taken[0], tuple(taken[1:]))
