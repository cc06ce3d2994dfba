"""Calibrates a model's layers without the search."""

from dataclasses import replace

import numpy as np
import onnx

from graphopt.analysis.time import Estimate
from graphopt.options import Options
from graphopt.precision.kinds import find_layers
from graphopt.precision.layer import Calibration
from graphopt.precision.store import Store
from graphopt.targets import speeds_of, target_for
from graphopt.targets.speeds import IntegerImages
from tests.harness import loaded, run

STAY_IN_INTEGERS = IntegerImages(edge=1e6)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def calibrated(model, folder, sets, rates=STAY_IN_INTEGERS, target="onnxruntime", bits=8):
    target = target_for(Options(target=target))
    rewriter, _ = loaded(model, target=target)
    rewriter.keep_loadable_in([target])
    layers, store = find_layers(rewriter.model), Store(folder)
    watches = dict.fromkeys(watch for layer in layers for watch in layer.watches())
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    for name in {watch.name for watch in watches} - {value.name for value in model.graph.output}:
        probe.graph.output.add(name=name)
    for values in (run(probe, feeds) for feeds in sets):
        for watch in watches:
            store.note(
                watch, watch.digest(values[watch.name], 1 / len(sets), np.random.default_rng(0))
            )
    estimate = Estimate(replace(speeds_of(target), integer_images=rates), {})
    return rewriter, layers, Calibration(bits, rewriter.model.opset, target, [estimate], store)
