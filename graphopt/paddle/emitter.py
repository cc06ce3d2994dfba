"""A Builder with the idioms that the converters share."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes, facts
from graphopt.ir.builder import Builder
from graphopt.ir.dims import Dim
from graphopt.ir.graph import Graph, Node, Value
from graphopt.ir.shapes import items
from graphopt.ir.shapes.common import MAX_ELEMENTS, Type
from graphopt.ir.to_proto import info_of

END = 2**63 - 1  # where a Slice ends that takes all the rest
Size = int | Value  # a Value is an int64 tensor of one or more sizes
Step = Callable[[list[Value], list[Value]], Sequence[Value]]


def rank(value: Value) -> int:
    if value.shape is None:
        raise GraphoptError(f"the rank of {value.name!r} is not known")
    return len(value.shape)


def axis_of(value: Value, axis: int, added: int = 0) -> int:
    """Counted from the front, in a tensor with `added` more axes than `value`."""
    count = max(rank(value) + added, 1)
    if not -count <= axis < count:
        raise GraphoptError(f"there is no axis {axis} in a tensor of rank {count}")
    return axis % count


def fixed_size(value: Value, axis: int) -> int:
    size = value.shape[axis] if value.shape else None
    if not isinstance(size, int):
        raise GraphoptError(f"axis {axis} of {value.name!r} must have a fixed size")
    return size


def known(value: Value) -> list[Any] | None:
    """The elements of a small tensor, if they are the same in every run."""
    value = value.behind("Identity")
    if value.tensor is not None and value.tensor.size <= MAX_ELEMENTS:
        return list(value.tensor.numpy().ravel().tolist())
    elements = items(value)
    return elements if elements is not None and all(type(e) is int for e in elements) else None


def lowest(dtype: int) -> float:
    native = dtypes.to_numpy(dtype)
    return float(np.finfo(native).min) if dtype in dtypes.FLOATS else int(np.iinfo(native).min)


class Emitter(Builder):
    """In arithmetic, a Python number takes the type of the other operands: `b.Mul(x, 0.5)`."""

    def node(self, op_type: str, inputs: Sequence[Any], *rest: Any, **options: Any) -> Node:
        if facts.Trait.ELEMENTWISE in facts.traits(op_type) or op_type == "Range":
            data = inputs[1:] if op_type == "Where" else inputs
            dtype = next((each.dtype for each in data if isinstance(each, Value)), dtypes.INT64)
            inputs = [self.literal(x, dtype) if isinstance(x, int | float) else x for x in inputs]
        return super().node(op_type, inputs, *rest, **options)

    def assume(self, value: Value, dtype: int, shape: Sequence[Dim | None] | None) -> Value:
        """Record a type that holds by construction, where inference can't see it."""
        self.analysis.settle(value, Type(dtype, shape))
        return value

    def require_domain(self, domain: str) -> None:
        if domain not in self.model.opsets:
            self.model.header.opset_import.add(domain=domain, version=1)

    def require_opset_19(self) -> None:
        """It only adds to opset 18, so the nodes made so far stay as they are."""
        self.opset = self.model.header.opset_import[0].version = 19
        self.model.header.ir_version = 9

    def literal(self, number: float, dtype: int) -> Value:
        """Paddle bounds integers with the limits of floats, and floats with those of doubles."""
        if dtype in dtypes.INTEGERS:
            limits = np.iinfo(dtypes.to_numpy(dtype))
            number = min(max(number, limits.min), limits.max)
        with np.errstate(over="ignore"):
            return self.constant(number, dtype)

    def times(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.Mul(x, factor)

    def round_outward(self, x: Value) -> Value:
        """A half goes away from zero, where Round takes it to the even number."""
        nearest = self.Round(x)
        halfway = self.Equal(self.Abs(self.Sub(x, nearest)), 0.5)
        return self.Where(halfway, self.Add(x, self.Mul(self.Sign(x), 0.5)), nearest)

    def product(self, sizes: Sequence[Size]) -> Size:
        factor = math.prod(size for size in sizes if isinstance(size, int))
        others = [size for size in sizes if isinstance(size, Value)]
        return self.times(reduce(self.Mul, others), factor) if others else factor

    def size(self, x: Value, axis: int) -> Size:
        axis = axis_of(x, axis)
        size = x.shape[axis] if x.shape else None
        return size if isinstance(size, int) else self.Shape(x, start=axis, end=axis + 1)

    def sizes(self, x: Value, start: int = 0, end: int | None = None) -> list[Size]:
        return [self.size(x, axis) for axis in range(rank(x))[start:end]]

    def vector(self, *parts: Size) -> Value:
        """The parts one after another, as an int64 tensor of rank 1."""
        numbers = [[part] if isinstance(part, int) else known(part) for part in parts]
        if None not in numbers:
            return self.ints([int(number) for part in numbers for number in part or ()])
        values = [self.ints([p]) if isinstance(p, int) else self.flat(p) for p in parts]
        values = [self.cast(value, dtypes.INT64) for value in values]
        return values[0] if len(values) == 1 else self.Concat(*values, axis=0)

    def scalar(self, x: Size) -> Value:
        """The only element."""
        if isinstance(x, int):
            return self.ints(x)
        return x if x.rank == 0 else self.Reshape(x, shape=[])

    def flat(self, x: Value) -> Value:
        return x if x.rank == 1 else self.Reshape(x, shape=[-1])

    def reshape(self, x: Value, *sizes: Size) -> Value:
        """A size of 0 means 0, as it must for an empty batch."""
        target = self.vector(*sizes)
        literal = known(target) is None or 0 in (known(target) or ())
        return self.Reshape(x, target, allowzero=1 if literal else None)

    def reshape_like(self, x: Value, other: Value) -> Value:
        return self.assume(self.reshape(x, self.Shape(other)), x.dtype, other.shape)

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.Unsqueeze(x, axes=list(axes)) if axes else x

    def aligned(self, x: Value, axis: int, count: int) -> Value:
        """With trailing ones, so that `x` starts at `axis` when it meets a rank of `count`."""
        return self.unsqueeze(x, range(rank(x), count - axis))

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        order = list(range(rank(x)))
        order.insert(axis_of(x, target), order.pop(source))
        return x if order == sorted(order) else self.Transpose(x, perm=order)

    def cut(self, x: Value, start: Size, end: Size = END, axis: int = 0) -> Value:
        return self.Slice(x, starts=self.vector(start), ends=self.vector(end), axes=[axis])

    def pick(self, x: Value, index: int, axis: int = 0) -> Value:
        return self.Gather(x, self.ints(index), axis=axis)

    def full(self, number: float, dtype: int, *sizes: Size) -> Value:
        fill = np.array([number], dtypes.to_numpy(dtype))
        return self.ConstantOfShape(self.vector(*sizes), value=fill)

    def full_like(self, number: float, x: Value) -> Value:
        return self.full(number, x.dtype, self.Shape(x))

    def count_to(self, limit: Size) -> Value:
        return self.Range(0, self.scalar(limit), 1)

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        """onnxruntime has no Where for truth values."""
        if a.dtype != dtypes.BOOL:
            return self.Where(condition, a, b)
        return self.Or(self.And(condition, a), self.And(self.Not(condition), b))

    def scatter_rows(self, target: Value, rows: Value, data: Value, reduction: str) -> Value:
        """Combine row i of `data` into row `rows[i]`. ScatterND would race on a repeated row."""
        indices = self.Expand(self.aligned(rows, 0, rank(data)), self.Shape(data))
        return self.ScatterElements(target, indices, data, axis=0, reduction=reduction)

    def add_at(self, x: Value, index: Value, updates: Value) -> Value:
        """ScatterND that adds, and may be given a place twice."""
        depth = fixed_size(index, -1)
        rows = self.reshape(
            self.count_to(self.product(self.sizes(x, 0, depth))), *self.sizes(x, 0, depth)
        )
        places = self.flat(self.GatherND(rows, index))
        flat_updates = self.Flatten(updates, axis=rank(index) - 1)
        added = self.scatter_rows(self.Flatten(x, axis=depth), places, flat_updates, "add")
        return self.reshape_like(added, x)

    def subgraph(self, name: str) -> AbstractContextManager[Graph]:
        return self.inside(Graph(name, self.graph))

    def add_input(self, found: Type) -> Value:
        value = Value(self.model.fresh_name(f"{self.graph.name}.input"), self.graph)
        self.graph.inputs.append(value)
        self.analysis.settle(value, found)
        return value

    def add_loop_inputs(self) -> None:
        """The number of the pass and the condition, with which each body starts."""
        for dtype in (dtypes.INT64, dtypes.BOOL):
            value = self.add_input(Type(dtype, ()))
            value.declared = info_of(value)

    def set_outputs(self, values: Sequence[Value]) -> None:
        """onnxruntime wants each output of a subgraph made by a node of its own."""
        self.graph.sink.connect([self.Identity(value) for value in values])

    def choose(
        self, condition: Value, then: Callable[[], Value], other: Callable[[], Value]
    ) -> Value:
        """An If with one result."""
        branches = {}
        for name, make in (("then_branch", then), ("else_branch", other)):
            with self.subgraph(name) as branches[name]:
                self.set_outputs([make()])
        return self.If(condition, **branches)

    def scan(
        self, states: list[Value], series: list[Value], step: Step, reverse: bool = False
    ) -> list[Value]:
        """`step(states, items)` gives the new states, then what to stack. So does this."""
        with self.subgraph("step") as body:
            carried = [self.add_input(Type(each.dtype, each.shape)) for each in states]
            given = [self.add_input(Type(x.dtype, x.shape and x.shape[1:])) for x in series]
            self.set_outputs(step(carried, given))
        stacked = body.outputs[len(states) :]
        steps = series[0].shape[0] if series[0].shape else None
        types = [Type(each.dtype, each.shape) for each in states]
        for value in stacked:
            sizes = [size if isinstance(size, int) else None for size in value.shape or ()]
            types.append(Type(value.dtype, None if value.shape is None else (steps, *sizes)))
        attrs = {
            "body": body,
            "num_scan_inputs": len(series),
            "scan_input_directions": [1] * len(series) if reverse else None,
            "scan_output_directions": [1] * len(stacked) if reverse and stacked else None,
        }
        node = self.node("Scan", [*states, *series], attrs, outputs=len(types))
        for output, found in zip(node.outputs, types, strict=True):
            self.analysis.settle(output, found)
        return node.outputs
