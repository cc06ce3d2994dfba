"""The benchmark of int8 in OpenVINO, beside that runtime's own quantizer."""

import os
import sys
from functools import partial

import onnx
import quantized
from cache import cached
from running import in_openvino

MODELS = ("resnet50",)


def _nncf(source, result, input_sets):
    """Its defaults, which keep no floor."""
    os.environ["NNCF_CI"] = "1"  # or it reports its use
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
    import nncf

    onnx.save(nncf.quantize(onnx.load(source), nncf.Dataset(input_sets)), result)


def prepare(model):
    calibration, test = quantized.input_folders(model)
    result = cached(
        f"nncf/{model.name}.onnx",
        lambda path: _nncf(model.fetch(), path, quantized.read_sets(calibration)),
    )
    return calibration, test, {"NNCF": result}


def measure(model, folder):
    floors, load = quantized.TASKS[model.name].floors[:1], partial(in_openvino, is_exact=False)
    return quantized.compare(model, folder, prepare(model), floors, "openvino", load)
