"""Reads masks and rotary angles by computing them, since exporters spell them in many ways."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graphopt.analysis.sizes import number_for, sizes_given
from graphopt.data.decoder import MASK, POSITIONS, Decoder
from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Node, Value
from graphopt.ir.needs import needed_nodes
from graphopt.ir.proto import ModelProto
from graphopt.ir.tensor import Array
from graphopt.ir.to_proto import Writer, write_tensor
from graphopt.runtimes import Mode, Openable, OrtSession, Refused

_HIDES = -1e4  # the mildest number that exporters mask a score with
_TABLE_ERROR = 1e-5


class Unfit(Exception):
    """Its message says why an attention can't be a GroupQueryAttention."""


class Call(NamedTuple):
    past: int
    new: int

    @property
    def places(self) -> Array:
        return np.arange(self.past, self.past + self.new)


class Rotation(NamedTuple):
    """The tables hold `amplitude * cos(position * frequency)`, and the same with the sine."""

    frequencies: tuple[float, ...]
    amplitude: float


class Positions:
    def __init__(self, model: Model, decoder: Decoder, context: int) -> None:
        """The model must be sorted, and its shapes proved."""
        self.model, self.decoder, self.context = model, decoder, context
        self._sizes = {node.output for node in model.graph.nodes if node.op == "Shape"}

    def window(self, mask: Value) -> int | None:
        """How many tokens each one sees, with itself; None for all. Raises Unfit."""
        try:
            computed = self._function(mask)
            window = int(_seen(computed(Call(self.context - 1, 1))).sum(-1).max())
            for call in self._calls(window):
                ages = call.places[:, None] - np.arange(call.past + call.new)
                seen = _seen(computed(call))
                if seen.shape[-2:] != ages.shape or (seen != ((ages >= 0) & (ages < window))).any():
                    raise Unfit("its mask is not causal")
        except Refused as refusal:
            raise Unfit(f"its mask can't be computed alone ({refusal})") from refusal
        return window if window < self.context else None

    def rotation(self, cos: Value, sin: Value) -> Rotation | None:
        """None unless each position has the same angles in every call."""
        sources = [node for node in needed_nodes([cos], self._sizes) if node.op == "Cos"]
        if len(sources) != 1:
            return None
        try:
            angles = self._function(sources[0].inputs[0])(Call(1, 1))
            tables = {np.cos: self._function(cos), np.sin: self._function(sin)}
            first = tables[np.cos](Call(0, 1)).reshape(-1)
            frequencies = angles.reshape(-1)[: len(first)]
            for call in self._calls(self.context // 2):
                for wave, computed in tables.items():
                    want = first[0] * wave(call.places[:, None].astype(np.float32) * frequencies)
                    got = computed(call)
                    if got.shape != (1, *want.shape) or np.abs(got - want).max() > _TABLE_ERROR:
                        return None
        except (Refused, Unfit):
            return None
        return Rotation(tuple(frequencies.tolist()), float(first[0]))

    def _calls(self, edge: int) -> Iterator[Call]:
        """At the start, across the edge, and at the end of the context."""
        for past, new in ((0, 9), (5, 1), (3, 4), (edge - 3, 6), (self.context - 4, 4)):
            if past >= 0 and past + new <= self.context:
                yield Call(past, new)

    def _function(self, value: Value) -> Callable[[Call], Array]:
        """For one row without padding. Sizes come from the proved shapes, so no layer runs."""
        needed = set() if value in self._sizes else needed_nodes([value], self._sizes)
        nodes = sorted(needed, key=lambda node: node.position)
        read = dict.fromkeys(each for node in nodes for each in node.inputs if each.name)
        leaves = [each for each in read if each.producer not in needed]
        fed = [each for each in leaves if each.tensor is None]
        is_positional = all(each in self._sizes or each.name in (MASK, POSITIONS) for each in fed)
        if not nodes or not is_positional or any(node.subgraphs for node in nodes):
            raise Unfit("its mask follows from more than the tokens' places")
        proto, writer = ModelProto(ir_version=10), Writer(self.model)
        proto.opset_import.add(domain="", version=self.model.opset)
        for each in leaves:
            if each.tensor is None:
                proto.graph.input.add(name=each.name).type.tensor_type.elem_type = each.dtype
            else:
                write_tensor(each.tensor, proto.graph.initializer.add())
                proto.graph.initializer[-1].name = each.name
        for node in nodes:
            writer.node(node, proto.graph.node.add())
        proto.graph.output.add(name=value.name)
        session = OrtSession(Openable(proto.SerializeToString()), Mode.REPRODUCIBLE)

        def computed(call: Call) -> Array:
            feeds = {each.name: self._leaf(each, call) for each in fed}
            return np.asarray(session.run(feeds)[value.name])

        return computed

    def _leaf(self, value: Value, call: Call) -> Array:
        if value.producer is not None:
            return self._shape(value.producer, call)
        numbers = np.ones(call.past + call.new) if value.name == MASK else call.places
        return numbers[None].astype(dtypes.NATIVE[value.dtype])

    def _shape(self, node: Node, call: Call) -> Array:
        decoder, shape = self.decoder, node.inputs[0].shape
        if shape is None:
            raise Unfit("the size of its mask is not known")
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(decoder.per_token, (1, call.new))
        shapes[MASK] = 1, call.past + call.new
        cache = 1, decoder.heads, call.past, decoder.head_size
        shapes |= dict.fromkeys(decoder.links.values(), cache)
        given = sizes_given(self.model.graph.inputs, shapes)
        wanted = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
        return np.array([number_for(size, given) for size in wanted], np.int64)


def _seen(mask: Array) -> Array:
    if mask.dtype == np.bool_:
        return mask
    if not ((mask == 0) | (mask <= _HIDES)).all():
        raise Unfit("its mask also adds a bias")
    return np.asarray(mask == 0)
