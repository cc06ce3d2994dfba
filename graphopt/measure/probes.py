"""Makes a model show its values, or takes noise into them, also inside an If or a Loop.

A value in a subgraph may be computed any number of times, in any shapes. So it leaves the subgraph
as two flat lists, one of its numbers and one of its ranks and sizes, to which each visit adds.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Value
from graphopt.ir.proto import GraphProto, ModelProto, NodeProto
from graphopt.ir.tensor import Array
from graphopt.measure.blocks import session_for
from graphopt.measure.protos import add_node, import_standard_operators, opset_of
from graphopt.measure.seeds import random_values, seed_random_nodes
from graphopt.runtimes import Mode, Openable, Session, Values

Scope = tuple[tuple[str, str], ...]  # from the outside in: a node's first output, and its attribute

_OPEN_SHAPES = 11  # the opset from which a subgraph's results may vary in shape
_EXACT = "#exact"  # after the name of a value, for what it is before its noise


class Place(NamedTuple):
    """Names a value in any copy of its model. Two branches may each have one of the same name."""

    name: str
    scope: Scope = ()

    @staticmethod
    def of(value: Value, reader: Graph | None = None) -> "Place":
        """With a `reader`, the value counts only when that subgraph runs."""
        scope, graph = list[tuple[str, str]](), reader or value.graph
        while (owner := graph.owner) is not None:
            attribute = next((name for name, each in owner.attrs.items() if each is graph), "")
            scope.insert(0, (owner.output.name, attribute))
            graph = owner.graph
        return Place(value.name, tuple(scope))


class Reduction(Enum):
    """The runtime does it, so that the values need not all be in memory at once."""

    NONE = auto()
    SHAPE = auto()
    RANGE = auto()  # the least and the greatest number


class Probe(NamedTuple):
    """`digest(array, share, rng)` runs in the worker, so it must be fit to pickle. It returns what
    is worth keeping of one visit, which is that `share` of all that will be seen.
    """

    place: Place
    reduction: Reduction = Reduction.NONE
    digest: Callable[[Array, float, np.random.Generator], Any] | None = None
    dtype: int = dtypes.FLOAT


Seen = dict[Probe, list[Any]]  # an item for each time that the value was computed


class _Exit(NamedTuple):
    """The values of a graph that hold what a probe saw."""

    numbers: str
    shapes: str = ""  # none in the main graph, where `numbers` is the value itself


class Probes:
    """Adds values to `proto`, which `read` takes apart. Probes out of reach are left out."""

    def __init__(self, proto: ModelProto, probes: Iterable[Probe]) -> None:
        import_standard_operators(proto)
        self._fresh = (f"#probe{number}" for number in count())
        self._by_scope: dict[Scope, list[Probe]] = defaultdict(list)
        for probe in dict.fromkeys(probes):
            if not probe.place.scope or opset_of(proto) >= _OPEN_SHAPES:
                self._by_scope[probe.place.scope].append(probe)
        self._exits = self._insert(proto.graph, ())
        self.reached = list(self._exits)
        self.outputs = [name for each in self._exits.values() for name in each if name]

    def read(self, values: Values, share: float = 1) -> Seen:
        seen, rng = Seen(), np.random.default_rng(0)
        for probe, (numbers, shapes) in self._exits.items():
            arrays = list(_visits(values[numbers], values[shapes])) if shapes else [values[numbers]]
            if probe.digest is not None:
                arrays = [probe.digest(array, share / len(arrays), rng) for array in arrays]
            seen[probe] = arrays
        return seen

    def _insert(self, graph: GraphProto, scope: Scope) -> dict[Probe, _Exit]:
        exits: dict[Probe, _Exit] = {}
        for node, bodies in list(control_flow(graph, scope)):
            inside = [(body, self._insert(body, inner)) for body, inner in bodies]
            for probe in [probe for _, found in inside for probe in found]:
                types = _type_of(probe), dtypes.INT64
                names = (
                    self._lead_out(graph, node, dtype, [(b, f.get(probe)) for b, f in inside], part)
                    for part, dtype in enumerate(types)
                )
                exits[probe] = _Exit(*names)
        for probe in self._by_scope.get(scope, ()):
            reduced = self._reduced(graph, probe)
            exits[probe] = self._flattened(graph, reduced) if scope else _Exit(reduced)
        return exits

    def _lead_out(
        self,
        graph: GraphProto,
        node: NodeProto,
        dtype: int,
        bodies: list[tuple[GraphProto, _Exit | None]],
        part: int,
    ) -> str:
        """Gives the node one more output. A Loop carries the list from pass to pass."""
        place = len(node.output) if node.op_type == "If" else len(node.input) - 2
        for body, found in bodies:
            inner = found[part] if found else self._empty(body, dtype)
            if node.op_type == "Loop":
                carried = body.input.add(name=next(self._fresh))
                carried.type.tensor_type.elem_type = dtype
                inner = self._add(body, "Concat", carried.name, inner, axis=0)
                node.input.append(self._empty(graph, dtype))
            result = type(body.output[0])(name=inner)
            result.type.tensor_type.elem_type = dtype
            body.output.insert(place + (node.op_type == "Loop"), result)
        node.output.insert(place, name := next(self._fresh))
        return name

    def _reduced(self, graph: GraphProto, probe: Probe) -> str:
        name = probe.place.name
        if probe.reduction is Reduction.RANGE:
            flat = self._flat(graph, name)
            ends = [self._add(graph, op, flat) for op in ("ReduceMin", "ReduceMax")]
            return self._add(graph, "Concat", *ends, axis=0)
        return self._add(graph, "Shape", name) if probe.reduction is Reduction.SHAPE else name

    def _flattened(self, graph: GraphProto, name: str) -> _Exit:
        shape = self._add(graph, "Shape", name)
        sizes = self._add(graph, "Concat", self._add(graph, "Shape", shape), shape, axis=0)
        return _Exit(self._flat(graph, name), sizes)

    def _flat(self, graph: GraphProto, name: str) -> str:
        any_length = self._add(graph, "Constant", value=np.array([-1], np.int64))
        return self._add(graph, "Reshape", name, any_length)

    def _empty(self, graph: GraphProto, dtype: int) -> str:
        name = self._add(graph, "Constant", value=np.zeros(0, dtypes.NATIVE[dtype]))
        graph.node.insert(0, graph.node.pop())  # a subgraph's nodes must be in order
        return name

    def _add(self, graph: GraphProto, op: str, *inputs: str, **attributes: Any) -> str:
        return add_node(graph, op, inputs, next(self._fresh), **attributes)


def control_flow(
    graph: GraphProto, scope: Scope
) -> Iterator[tuple[NodeProto, list[tuple[GraphProto, Scope]]]]:
    """Each If and Loop of this graph, with its subgraphs."""
    for node in graph.node:
        if node.op_type in ("If", "Loop") and not node.domain and node.output:
            bodies = (each for each in node.attribute if each.HasField("g"))
            yield node, [(each.g, (*scope, (node.output[0], each.name))) for each in bodies]


def _type_of(probe: Probe) -> int:
    return dtypes.INT64 if probe.reduction is Reduction.SHAPE else probe.dtype


def _visits(numbers: Array, shapes: Array) -> Iterator[Array]:
    sizes, start = iter(shapes.tolist()), 0
    for rank in sizes:
        shape = [next(sizes) for _ in range(rank)]
        end = start + int(np.prod(shape))
        yield numbers[start:end].reshape(shape)
        start = end


def intercept(
    graph: GraphProto,
    places: Collection[Place],
    change: Callable[[GraphProto, Place, str], None],
    scope: Scope = (),
) -> None:
    """`change(graph, place, exact)` must add the nodes that make the value from the one `exact`."""
    for _, bodies in control_flow(graph, scope):
        for body, inner in bodies:
            intercept(body, places, change, inner)
    nodes = list(graph.node)
    del graph.node[:]
    for node in nodes:
        changed = [name for name in node.output if Place(name, scope) in places]
        graph.node.append(node)
        graph.node[-1].output[:] = [name + _EXACT * (name in changed) for name in node.output]
        for name in changed:
            change(graph, Place(name, scope), name + _EXACT)


class ProbedSession:
    """For a worker to hold. Its random nodes draw the same numbers in every run. Raises Refused."""

    def __init__(
        self,
        model: Packed,
        probes: Iterable[Probe] = (),
        mode: Mode = Mode.DEPLOYED,
        runtime: type[Session] | None = None,
    ) -> None:
        proto, runtime = ModelProto.FromString(model.message), runtime or session_for(model)
        del proto.training_info[:]
        seed_random_nodes(proto, proto)
        self._is_random = bool(random_values(proto))
        self.probes, own = Probes(proto, probes), {output.name for output in proto.graph.output}
        for name in dict.fromkeys(name for name in self.probes.outputs if name not in own):
            proto.graph.output.add(name=name)
        self._open = partial(runtime, Openable(proto.SerializeToString(), model.folder), mode, 0)
        self.session: Session | None = self._open()

    def run(self, feeds: Mapping[str, Any], names: Sequence[str]) -> Values:
        session = self.session or self._open()
        self.session = None if self._is_random else session  # only a new one starts at its seed
        return session.run(feeds, names=names)

    def observe(self, feeds: Mapping[str, Any], share: float = 1) -> Seen:
        return self.probes.read(self.run(feeds, self.probes.outputs), share)
