"""Values in another float type, each made once."""

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Value
from graphopt.ir.rewriter import Rewriter


class Copies:
    def __init__(self, rewriter: Rewriter, dtype: int, suffix: str) -> None:
        self.rewriter, self.dtype, self.suffix = rewriter, dtype, suffix
        self._copies: dict[Value, Value] = {}

    def of(self, value: Value, build: Builder) -> Value:
        """Made in the value's own graph, so that all its users can share it."""
        copy = self._copies.get(value)
        if copy is None or not (
            copy.uses or copy in build.constants or copy.producer in build.nodes
        ):
            graph, build.graph = build.graph, value.graph
            if value.tensor is None:
                copy = build.Cast(value, to=self.dtype)
            else:
                copy = build.constant(value.tensor.numpy().astype(dtypes.NATIVE[self.dtype]))
            copy.name = build.model.fresh_name(value.name + self.suffix)
            self._copies[value], build.graph = copy, graph
        return copy

    def adopt(self, old: Value, copy: Value, build: Builder) -> None:
        """`copy` is a node's new result, which takes the place of `old`."""
        copy.name, copy.dtype = build.model.fresh_name(old.name + self.suffix), self.dtype
        self.replace(old, copy, build)

    def replace(self, old: Value, copy: Value, build: Builder) -> None:
        """Users get a Cast back to the old type, until they ask for the copy themselves."""
        back = build.Cast(copy, to=old.dtype)
        self._copies[back] = copy
        self.rewriter.replace(old, back)
