"""What a model's values look like on real inputs: their shapes, and the numbers that steer it."""

import math
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from graphopt.analysis.sizes import Assumed, number_for, sizes_given, typical_shape, usual_sizes
from graphopt.io.packing import pack
from graphopt.ir import dtypes
from graphopt.ir.graph import Graph, Model, Value
from graphopt.ir.proto import AttributeProto, GraphProto, ModelProto, NodeProto
from graphopt.ir.tensor import Array
from graphopt.measure.worker import Child
from graphopt.runtimes import Mode, Openable, OrtSession, Values

_NOT_RUN = -1  # in the place of a shape, from the branch that doesn't have the value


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


def take_sample(model: Model, feeds: Values, child: Child) -> Sample:
    """Runs the model once. Raises what the child does."""
    packed = pack(model)
    proto = ModelProto.FromString(packed.message)
    # Two branches may each have a value of one name.
    names = Counter(value.name for graph in model.graph.graphs() for value in graph.values())
    values = [
        value
        for value in _values_run_once(model.graph)
        if value.producer is not None and value.tensor is None and value.dtype in dtypes.NATIVE
        if names[value.name] == 1
    ]
    steering = [v.name for v in values if v.graph is model.graph and _may_steer(v)]
    fresh = (f"graphopt.shape.{index}" for index in count())
    measured = _measure(proto.graph, {value.name for value in values}, fresh)
    del proto.graph.output[:]
    for name in (*measured.values(), *steering):
        proto.graph.output.add(name=name)
    found = child.call(math.inf, _run, Openable(proto.SerializeToString(), packed.folder), feeds)
    given = {name: feed for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
    shapes = {name: tuple(found[output].tolist()) for name, output in measured.items()}
    shapes = {name: shape for name, shape in shapes.items() if _NOT_RUN not in shape}
    shapes |= {name: feed.shape for name, feed in given.items()}
    return Sample(shapes, given | {name: found[name] for name in steering})


def _values_run_once(graph: Graph) -> Iterator[Value]:
    """Those in a loop have no one shape."""
    yield from graph.values()
    for branch in (each for node in graph.nodes if node.op == "If" for each in node.subgraphs):
        yield from _values_run_once(branch)


def _measure(graph: GraphProto, wanted: Container[str], fresh: Iterator[str]) -> dict[str, str]:
    """Adds a value for the shape of each wanted one, and gives their names."""
    measured = {}
    for node in list(graph.node):
        for name in [name for name in node.output if name in wanted]:
            measured[name] = next(fresh)
            graph.node.add(op_type="Shape", input=[name], output=[measured[name]])
        if node.op_type == "If" and not node.domain:
            measured |= _measure_branches(node, wanted, fresh)
    return measured


def _measure_branches(
    node: NodeProto, wanted: Container[str], fresh: Iterator[str]
) -> dict[str, str]:
    """The If gets a further output for each shape."""
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inside = [_measure(branch, wanted, fresh) for branch in branches]
    measured = {name: next(fresh) for each in inside for name in each}
    node.output.extend(measured.values())
    for branch, own in zip(branches, inside, strict=True):
        for name in measured:
            branch.output.add(name=own.get(name) or _not_run(branch, next(fresh)))
    return measured


def _not_run(branch: GraphProto, name: str) -> str:
    constant = branch.node.add(op_type="Constant", output=[name])
    tensor = constant.attribute.add(name="value", type=AttributeProto.TENSOR).t
    tensor.data_type = dtypes.INT64
    tensor.dims.append(1)
    tensor.int64_data.append(_NOT_RUN)
    return name


def _may_steer(value: Value) -> bool:
    """Indices, masks and short lists, such as a Resize's scales, decide how much work there is."""
    return value.dtype in (*dtypes.INDICES, dtypes.BOOL) or value.rank in (0, 1)


def _run(model: Openable, feeds: Values) -> Values:
    return OrtSession(model, Mode.PLAIN).run(feeds)
