"""What a model's values look like on real inputs: their shapes, and the numbers that steer it."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphopt.analysis.sizes import Assumed, number_for, sizes_given, typical_shape, usual_sizes
from graphopt.io.packing import pack
from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Value
from graphopt.ir.proto import ModelProto
from graphopt.ir.tensor import Array
from graphopt.runtimes import Mode, Openable, OrtSession, Values
from graphopt.runtimes.child import Child


@dataclass
class Sample:
    """By name, since a value that keeps its name keeps its meaning."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    def sizes(self, model: Model) -> Assumed:
        seen = sizes_given(model.graph.values(), self.shapes)
        return {**usual_sizes(model.graph.inputs), **seen}

    def stand_in(self, value: Value, assumed: Assumed) -> Array:
        """Something for a region to read in the place of this value."""
        is_seen = value.graph.owner is None
        if is_seen and value.name in self.arrays:
            return self.arrays[value.name]
        dtype = dtypes.NATIVE[value.dtype]
        if value.elements is not None:
            numbers = [number_for(item, assumed) for item in value.elements.flat]
            return np.array(numbers, dtype).reshape(value.elements.shape)
        shape = (self.shapes.get(value.name) if is_seen else None) or typical_shape(value, assumed)
        if dtype.kind != "f":
            return np.zeros(shape, dtype)
        return np.asarray(np.random.default_rng(0).random(shape, np.float32) + 0.25, dtype)


def take_sample(model: Model, feeds: Values, child: Child) -> Sample:
    """Runs the model once. Raises what the child does."""
    packed = pack(model)
    proto = ModelProto.FromString(packed.message)
    results = (value for node in model.graph.nodes for value in node.outputs)
    values = [v for v in results if v.name and v.tensor is None and v.dtype in dtypes.NATIVE]
    steering = {value.name for value in values if _may_steer(value)}
    measured = {f"graphopt.shape.{index}": value.name for index, value in enumerate(values)}
    del proto.graph.output[:]
    for output, name in measured.items():
        proto.graph.node.add(op_type="Shape", input=[name], output=[output])
    for name in (*measured, *steering):
        proto.graph.output.add(name=name)
    found = child.call(math.inf, _run, Openable(proto.SerializeToString(), packed.folder), feeds)
    given = {name: feed for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
    shapes = {name: tuple(found[output].tolist()) for output, name in measured.items()}
    shapes |= {name: feed.shape for name, feed in given.items()}
    return Sample(shapes, given | {name: found[name] for name in steering})


def _may_steer(value: Value) -> bool:
    """Indices, masks and short lists, such as a Resize's scales, decide how much work there is."""
    return value.dtype in (*dtypes.INDICES, dtypes.BOOL) or value.rank in (0, 1)


def _run(model: Openable, feeds: Values) -> Values:
    return OrtSession(model, Mode.PLAIN).run(feeds)
