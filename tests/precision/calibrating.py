"""Calibrates a model's layers without the search."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort

from graphopt.analysis.time import Estimate
from graphopt.io.packing import pack
from graphopt.measure.probes import ProbedSession
from graphopt.options import Options
from graphopt.precision.kinds import Kinds
from graphopt.precision.layer import Calibration
from graphopt.precision.store import Store
from graphopt.runtimes import Mode
from graphopt.runtimes.openvino import _library
from graphopt.targets import speeds_of, target_for
from graphopt.targets.speeds import IntegerImages
from tests.harness import loaded, ops

STAY_IN_INTEGERS = IntegerImages(edge=1e6)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def calibrated(model, folder, sets, rates=STAY_IN_INTEGERS, target="onnxruntime", bits=8):
    target = target_for(Options(target=target))
    rewriter, _ = loaded(model, target=target)
    rewriter.keep_loadable_in([target])
    layers, store = Kinds("int8").find_layers(rewriter.model), Store(folder)
    probes = [probe for layer in layers for probe in layer.probes()]
    session = ProbedSession(pack(rewriter.model), probes, Mode.PLAIN)
    for feeds in sets if probes else ():
        for probe, digests in session.observe(feeds, 1 / len(sets)).items():
            store.note(probe, digests)
    estimate = Estimate(replace(speeds_of(target), integer_images=rates), {})
    return rewriter, layers, Calibration(bits, rewriter.model.opset, target, [estimate], store)


def deployed_ops(model, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "deployed.onnx"), 3
    ort.InferenceSession(model.SerializeToString(), options)
    return ops(onnx.load(options.optimized_model_filepath))


def types_in_openvino(model, kind):
    """What each of its kernels of this kind computes in."""
    core = _library().Core()
    read = core.read_model(model.SerializeToString())
    compiled = core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    notes = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    return [n["runtimePrecision"].astype(str) for n in notes if n["layerType"].astype(str) == kind]
