"""Which values may not fit float16, judged by where they come from and by how large they were."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum

import numpy as np

from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Graph, Model, Node, Value
from graphopt.ir.tensor import Tensor

_HALF = np.finfo(np.float16)
_LAST_EXACT = 2048  # of the whole numbers in float16
_HEADROOM = 4  # how many times larger than on the inputs at hand a value may yet get
_COORDINATES = 4  # a matrix with no more rows than this moves points, and mixes no features
_SMALL_INTEGERS = (dtypes.BOOL, dtypes.INT8, dtypes.UINT8)


class Kind(IntEnum):
    CONSTANT = 0  # fits, and follows from constants
    ORDINARY = 1  # an activation, which is taken to fit
    COUNT = 2  # holds sizes, ids, positions or a mask, whose last digits matter above 2048
    FACTOR = 3  # a root or a reciprocal, as a normalization multiplies by
    EXTREME = 4  # may overflow or underflow


Kinds = list[Kind]
Handler = Callable[[Node, Kinds], Kind]
_HANDLERS: dict[str, Handler] = {}


def _handles(*ops: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


class Magnitudes:
    """The graphs must be sorted. `peaks` has the largest size that values had on real inputs."""

    def __init__(self, model: Model, peaks: Mapping[Value, float] | None = None) -> None:
        self._peaks = peaks or {}
        self._learned: set[Value] = set()  # activations, which a layer has had a part in
        self._kinds: dict[Value, Kind] = {}
        for value in model.graph.inputs:
            self._kinds[value] = max(Kind.ORDINARY, self._seen(value))
        self._rising = True
        while self._rising:  # until each loop's body has seen what it hands to its next pass
            self._rising = False
            for graph in model.roots():
                self._visit(graph)

    def of(self, value: Value) -> Kind:
        if value not in self._kinds and value.tensor is not None:
            self._kinds[value] = _of_tensor(value.tensor)
        return self._kinds.get(value, Kind.ORDINARY)

    def fits(self, value: Value) -> bool:
        return self.of(value) <= Kind.ORDINARY

    def peak(self, value: Value) -> float:
        """0 if it was not measured."""
        return self._peaks.get(value, 0)

    def _seen(self, value: Value) -> Kind:
        peak = self.peak(value)
        if peak * _HEADROOM > float(_HALF.max) or 0 < peak < float(_HALF.tiny):
            return Kind.EXTREME
        return Kind.COUNT if peak > _LAST_EXACT and value not in self._learned else Kind.CONSTANT

    def _visit(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.subgraphs:
                self._visit_control_flow(node)
            elif node.outputs and node.output.tensor is None:
                kind = self._of_result(node)
                self._kinds |= {value: max(kind, self._seen(value)) for value in node.outputs}

    def _of_result(self, node: Node) -> Kind:
        operands = [value for value in node.inputs if _may_be_real(value)]
        kind = _HANDLERS.get(node.op, _combined)(node, [self.of(value) for value in operands])
        activations = [value for value in operands if value in self._learned]
        if activations or _has_learned_weights(node):
            self._learned.update(node.outputs)
        # An activation that is scaled or masked by a count is an activation still.
        multiplies = node.op in ("Mul", "Div") or facts.has(node, Trait.LAYER)
        if kind is Kind.COUNT and multiplies and any(map(self.fits, activations)):
            return Kind.ORDINARY
        return kind

    def _visit_control_flow(self, node: Node) -> None:
        for body in node.subgraphs:
            self._raise(body.inputs, node.inputs)
            self._visit(body)
            results = body.outputs[1:] if node.op == "Loop" else body.outputs
            carried = body.inputs[2:] if node.op == "Loop" else body.inputs
            self._rising |= self._raise(carried, results)
            self._raise(node.outputs, results)

    def _raise(self, values: Sequence[Value], sources: Sequence[Value]) -> bool:
        pairs = zip(values, sources, strict=False)
        higher = {v: self.of(source) for v, source in pairs if self.of(source) > self.of(v)}
        self._kinds |= higher
        return bool(higher)


def _of_tensor(tensor: Tensor) -> Kind:
    if tensor.dtype != dtypes.FLOAT:
        return Kind.CONSTANT
    sizes = np.abs(tensor.numpy())
    counted = np.isfinite(sizes) & (sizes > 0)
    largest = sizes.max(initial=0, where=counted)
    # A tiny number among the others of a weight does no harm when it is lost.
    if largest > _HALF.max or 0 < largest < _HALF.tiny:
        return Kind.EXTREME
    if largest <= _LAST_EXACT:
        return Kind.CONSTANT
    large = sizes[counted & (sizes > _LAST_EXACT)]
    return Kind.COUNT if (large == np.floor(large)).all() else Kind.CONSTANT


def _has_learned_weights(node: Node) -> bool:
    if facts.has(node, Trait.NORMALIZES):
        return True
    shapes = (value.shape or () for value in node.inputs if value.tensor is not None)
    mixes = any(sum(size not in range(_COORDINATES + 1) for size in shape) > 1 for shape in shapes)
    return mixes and bool(facts.traits(node.op) & (Trait.LAYER | Trait.READS_ROWS))


def _may_be_real(value: Value) -> bool:
    return bool(value.name) and (value.dtype in dtypes.FLOATS or value.dtype == dtypes.UNKNOWN)


def _combined(node: Node, kinds: Kinds) -> Kind:
    traits = facts.traits(node.op)
    looks_up = Trait.READS_ROWS in traits and kinds == [Kind.CONSTANT]
    if looks_up or Trait.DETERMINISTIC not in traits:
        kinds = [*kinds, Kind.ORDINARY]
    return max(kinds, default=Kind.CONSTANT)


@_handles(*facts.ops_with(Trait.GROWS))
def _grows(_node: Node, _kinds: Kinds) -> Kind:
    return Kind.EXTREME


@_handles(*facts.ops_with(Trait.BOUNDED), *facts.ops_with(Trait.GROWS_INSIDE))
def _bounded(_node: Node, _kinds: Kinds) -> Kind:
    return Kind.ORDINARY


@_handles(*facts.ops_with(Trait.LAYER))
def _layer(node: Node, kinds: Kinds) -> Kind:
    """Without an end somewhere, one Exp would keep all that follows it in float32."""
    counts = _combined(node, kinds) is Kind.COUNT and not _has_learned_weights(node)
    return Kind.COUNT if counts else Kind.ORDINARY


@_handles("ScatterElements", "ScatterND")
def _scatter(node: Node, kinds: Kinds) -> Kind:
    return _combined(node, kinds) if node.attrs.get("reduction", "none") == "none" else Kind.EXTREME


@_handles("Range")
def _counts(_node: Node, _kinds: Kinds) -> Kind:
    return Kind.COUNT


@_handles("Cast", "CastLike")
def _cast(node: Node, kinds: Kinds) -> Kind:
    source = node.inputs[0]
    if _may_be_real(source):
        return kinds[0]
    return Kind.ORDINARY if source.dtype in _SMALL_INTEGERS else Kind.COUNT


@_handles("ConstantOfShape")
def _fill(node: Node, _kinds: Kinds) -> Kind:
    return _of_tensor(node.attrs["value"]) if "value" in node.attrs else Kind.CONSTANT


@_handles("Sqrt")
def _root(_node: Node, kinds: Kinds) -> Kind:
    return min(max(kinds, default=Kind.ORDINARY), Kind.FACTOR)


@_handles("Reciprocal", "ReduceL2")
def _factor(_node: Node, kinds: Kinds) -> Kind:
    return Kind.COUNT if Kind.COUNT in kinds else Kind.FACTOR


@_handles("Pow")
def _power(node: Node, kinds: Kinds) -> Kind:
    exponent = node.inputs[1].scalar
    if exponent is not None and abs(exponent) <= 1:
        return _factor(node, kinds)
    return Kind.EXTREME


@_handles("Mul")
def _product(node: Node, kinds: Kinds) -> Kind:
    if node.inputs[0] is node.inputs[1]:
        return Kind.EXTREME
    return Kind.ORDINARY if set(kinds) == {Kind.ORDINARY, Kind.FACTOR} else _combined(node, kinds)


@_handles("Div")
def _quotient(node: Node, kinds: Kinds) -> Kind:
    """Dividing by a computed sum or root is how a normalization ends."""
    if len(kinds) < 2 or kinds[1] < Kind.FACTOR or node.inputs[1].tensor is not None:
        return _combined(node, kinds)
    return Kind.FACTOR if kinds[0] in (Kind.CONSTANT, Kind.COUNT) else Kind.ORDINARY
