"""The optimizers, each as a whole process with its default settings."""

import json
import subprocess
import sys
from pathlib import Path

TIME_LIMIT = 90

_ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
model = onnx_ir.load(sys.argv[1])
onnxscript.optimizer.optimize(model)
onnx_ir.save(model, sys.argv[2])
"""
_ONNXRUNTIME = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
"""


def _graphopt(*flags):
    return lambda source, result: ["-m", "graphopt", "optimize", source, "-o", result, *flags]


def _peer(*arguments):
    return lambda source, result: [*arguments, source, result]


TOOLS = {
    "graphopt": _graphopt(),
    "graphopt --no-verify": _graphopt("--no-verify"),
    "graphopt --no-verify --opset 23": _graphopt("--no-verify", "--opset", "23"),
    "onnxsim": _peer("-m", "onnxsim"),
    "onnxslim": _peer("-m", "onnxslim"),
    "onnxscript": _peer("-c", _ONNXSCRIPT),
    "onnxruntime basic": _peer("-c", _ONNXRUNTIME),
}


def run_tool(name, source, result):
    """Its `seconds`, its `peak_mib`, and a `fault` or None."""
    stopwatch = [sys.executable, Path(__file__).with_name("stopwatch.py"), str(TIME_LIMIT)]
    command = [*stopwatch, sys.executable, *TOOLS[name](source, result)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
