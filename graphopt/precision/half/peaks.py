"""How large each value of the main graph gets on real inputs."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from graphopt.io.packing import pack
from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Value
from graphopt.ir.proto import AttributeProto, ModelProto
from graphopt.ir.tensor import Array
from graphopt.measure.worker import Child, Died
from graphopt.options import Feeds
from graphopt.runtimes import Mode, Openable, OrtSession, Refused

_ENDS = ("ReduceMin", "ReduceMax")


def measure_peaks(model: Model, samples: Iterable[Feeds]) -> dict[Value, float]:
    """It stops at a sample that the model doesn't run on, which is for verification to tell."""
    values = [v for v in model.graph.values() if v.dtype == dtypes.FLOAT and v.tensor is None]
    peaks = np.zeros(len(values))
    with Child() as child, suppress(Refused, Died):
        child.hold(OrtSession, _measuring(model, values), Mode.PLAIN)
        for feeds in samples if values else ():
            peaks = np.fmax(peaks, child.call(math.inf, _peaks_on, feeds))
    return dict(zip(values, peaks.tolist(), strict=True))


def _measuring(model: Model, values: list[Value]) -> Openable:
    """The runtime reduces each value itself, so that they need not all be in memory at once."""
    packed = pack(model)
    proto = ModelProto.FromString(packed.message)
    del proto.graph.output[:], proto.training_info[:]
    for index, value in enumerate(values):
        for op in _ENDS:
            name = f"graphopt.{op}.{index}"
            node = proto.graph.node.add(op_type=op, input=[value.name], output=[name])
            node.attribute.add(name="keepdims", type=AttributeProto.INT, i=0)
            proto.graph.output.add(name=name)
    return Openable(proto.SerializeToString(), packed.folder)


def _peaks_on(session: OrtSession, feeds: Feeds) -> Array:
    lows, highs = np.reshape(list(session.run(feeds).values()), (-1, 2)).T
    # The ends of an empty tensor are the wrong way round, so its peak is below 0.
    return np.asarray(np.fmax(-lows, highs))
