"""What a model's values look like on real inputs: their shapes, and the numbers that steer it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphopt.analysis.sizes import Assumed, number_for, sizes_given, typical_shape, usual_sizes
from graphopt.data.dataset import shapes_of
from graphopt.io.packing import pack
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model, Value
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe, ProbedSession, Reduction
from graphopt.measure.worker import Worker
from graphopt.runtimes import Mode, Values


@dataclass
class Sample:
    """By name, since a value that keeps its name keeps its meaning."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    def sizes(self, model: Model) -> Assumed:
        seen = sizes_given(_values_run_once(model.graph), self.shapes)
        return {**usual_sizes(model.graph.inputs), **seen}

    def stand_in(self, value: Value, assumed: Assumed) -> Array:
        """Something for a region to read in the place of this value."""
        if value.graph.owner is None and value.name in self.arrays:
            return self.arrays[value.name]
        dtype = dtypes.NATIVE[value.dtype]
        if value.elements is not None:
            numbers = [number_for(item, assumed) for item in value.elements.flat]
            return np.array(numbers, dtype).reshape(value.elements.shape)
        shape = self.shapes.get(value.name) or typical_shape(value, assumed)
        if dtype.kind != "f":
            return np.zeros(shape, dtype)
        return np.asarray(np.random.default_rng(0).random(shape, np.float32) + 0.25, dtype)


def take_sample(model: Model, feeds: Values, worker: Worker) -> Sample:
    """Runs the model once. Raises RunFailed."""
    # Two branches may each have a value of one name.
    names = Counter(value.name for graph in model.graph.graphs() for value in graph.values())
    values = [
        value
        for value in _values_run_once(model.graph)
        if value.producer is not None and value.tensor is None and value.dtype in dtypes.NATIVE
        if names[value.name] == 1
    ]
    shapes = [Probe(Place.of(value), Reduction.SHAPE) for value in values]
    steering = [Probe(Place.of(v)) for v in values if v.graph is model.graph and _may_steer(v)]
    with worker.hold(ProbedSession, pack(model), shapes + steering, Mode.PLAIN) as session:
        seen = session.call(ProbedSession.observe, feeds)
    given = {name: feed for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
    sizes = {each.place.name: tuple(seen[each][0].tolist()) for each in shapes if seen.get(each)}
    arrays = {each.place.name: seen[each][0] for each in steering}
    return Sample(sizes | shapes_of(feeds), given | arrays)


def _values_run_once(graph: Graph) -> Iterator[Value]:
    """Those in a loop have no one shape."""
    yield from graph.values()
    for branch in (each for node in graph.nodes if node.op == "If" for each in node.subgraphs):
        yield from _values_run_once(branch)


def _may_steer(value: Value) -> bool:
    """Indices, masks and short lists, such as a Resize's scales, decide how much work there is."""
    return value.dtype in (*dtypes.INDICES, dtypes.BOOL) or value.rank in (0, 1)
