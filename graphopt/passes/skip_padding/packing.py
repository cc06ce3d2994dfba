"""Builds the work anew: on [kept, width] where it can, and on [batch, tokens, ...] elsewhere."""

from graphopt.ir import facts
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.passes.skip_padding.kept import Kept
from graphopt.passes.skip_padding.reach import Reach


class Packer:
    """Even nodes that stay as they are get built anew, as a value that changes needs a new name."""

    def __init__(self, build: Builder, reach: Reach, kept: Kept) -> None:
        self.build, self.reach, self.kept = build, reach, kept
        self._packed: dict[Value, Value] = {}
        self._spread: dict[Value, Value] = {}

    def exits(self) -> dict[Value, Value]:
        for node in self.reach.nodes:
            if node in self.reach.packed:
                self._packed.update(zip(node.outputs, self._on_kept(node).outputs, strict=True))
            else:
                self._spread.update(zip(node.outputs, self._on_all(node).outputs, strict=True))
        return {old: self.spread(old) for old in self.reach.exits}

    def packed(self, value: Value) -> Value:
        if value not in self._packed:
            self._packed[value] = self.build.GatherND(self.spread(value), self.kept.coordinates)
        return self._packed[value]

    def spread(self, value: Value) -> Value:
        if value not in self._spread and value.producer in self.reach.packed:
            self._spread[value] = self.build.Gather(self._packed[value], self.kept.places)
        return self._spread.get(value, value)

    def _on_all(self, node: Node) -> Node:
        return self.build.like(node, [self.spread(value) for value in node.inputs])

    def _on_kept(self, node: Node) -> Node:
        """All that it does lies along the last axis."""
        build, places = self.build, self.reach.packed[node]
        inputs = [
            self.packed(value) if place in places else self._without_batch(value)
            for place, value in enumerate(node.inputs)
        ]
        if "axes" in facts.MUTABLE.get(node.op, (0, {}))[1]:
            return build.like(node, inputs, axes=[1])
        return build.like(node, inputs, **({"axis": -1} if "axis" in node.attrs else {}))

    def _without_batch(self, value: Value) -> Value:
        return self.build.Squeeze(value, axes=[0]) if value.rank == 3 else value
