"""How much harm an error does at each site, found by adding noise there and nowhere else."""

import statistics
import time
from collections.abc import Sequence

import numpy as np

from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.proto import ModelProto
from graphopt.ir.tensor import Array
from graphopt.measure.quality.measures import Measure
from graphopt.precision.examples import Examples
from graphopt.precision.layer import NoiseSite
from graphopt.precision.remote import Remote
from graphopt.runtimes import Openable, Session, Values

_NOISE = 0.02  # of the results: about what eight bits do, and small enough to act linearly
_ENOUGH_SECONDS = 8  # after which no further input set is begun
_MOST_SETS = 4
_SILENCE = np.zeros((), np.float32)


def sensitivities(
    model: Packed, sites: Sequence[NoiseSite], examples: Examples, measure: Measure, deadline: float
) -> list[float]:
    """The harm for a relative squared error of 1. A site that was not tried gets the median."""
    names = [name for site in sites for name in site.sizes]
    harms: list[list[float]] = [[] for _ in sites]
    # In a fixed but mixed order, so that a deadline leaves a fair sample.
    order = [i for i in np.random.default_rng(0).permutation(len(sites)).tolist() if sites[i].sizes]
    start = time.monotonic()
    with Remote(Openable(_with_noise_inputs(model, names), model.folder)) as remote:
        for index in examples.calibrating[:_MOST_SETS]:
            feeds = examples.sets[index] | {_noise_of(name): _SILENCE for name in names}
            want, shapes = remote.call(_quiet_run, feeds, examples.output, names)
            for done, place in enumerate(order, 1):
                if time.monotonic() > deadline:
                    break
                examples.progress(f"rank layers: {done} of {len(order)}")
                got = remote.call(_noisy_run, feeds, examples.output, sites[place], shapes)
                harms[place].append(_harm(measure, want, got) / _NOISE**2)
            if time.monotonic() > start + _ENOUGH_SECONDS:
                break
    means = [statistics.fmean(each) if each else None for each in harms]
    usual = statistics.median([mean for mean in means if mean] or [1])
    # A measure may not see an error at all on so few sets; that does not make it harmless.
    return [usual if mean is None else max(mean, usual / 1000) for mean in means]


def _harm(measure: Measure, want: Array, got: Array) -> float:
    if not isinstance(want, np.ndarray) or want.dtype.kind != "f" or not want.size:
        return float(not np.array_equal(want, got))
    if want.shape != got.shape:
        return 1
    return max(measure.harm(*(np.nan_to_num(each, posinf=0, neginf=0) for each in (want, got))), 0)


def _noise_of(name: str) -> str:
    return f"graphopt.noise.{name}"


def _shape_of(name: str) -> str:
    return f"graphopt.shape.{name}"


def _with_noise_inputs(model: Packed, names: Sequence[str]) -> bytes:
    proto, wanted = ModelProto.FromString(model.message), set(names)
    graph = proto.graph
    for node in graph.node:
        node.output[:] = [f"graphopt.clean.{n}" if n in wanted else n for n in node.output]
    for name in names:
        clean = f"graphopt.clean.{name}"
        graph.input.add(name=_noise_of(name)).type.tensor_type.elem_type = dtypes.FLOAT
        graph.node.add(op_type="Add", input=[clean, _noise_of(name)], output=[name])
        graph.node.add(op_type="Shape", input=[clean], output=[_shape_of(name)])
        graph.output.add(name=_shape_of(name))
    proto.ir_version = max(proto.ir_version, 4)
    return proto.SerializeToString()


def _quiet_run(
    session: Session, feeds: Values, output: str, names: Sequence[str]
) -> tuple[Array, Values]:
    values = session.run(feeds, names=[output, *map(_shape_of, names)])
    return values[output], {name: values[_shape_of(name)] for name in names}


def _noisy_run(
    session: Session, feeds: Values, output: str, site: NoiseSite, shapes: Values
) -> Array:
    rng = np.random.default_rng(list(map(ord, "".join(site.sizes))))
    for name, size in site.sizes.items():
        even = rng.random(shapes[name], np.float32) - 0.5
        feeds[_noise_of(name)] = np.asarray(even * (size * _NOISE * 12**0.5), np.float32)
    return np.asarray(session.run(feeds, names=[output])[output])
