"""The optimizers, each as a whole process."""

import json
import subprocess
import sys
from pathlib import Path

TIME_LIMIT = 180

# It loads torch wherever that is installed, and here that is only to export models.
_ONNXSIM = """
import runpy, sys
sys.modules["torch"] = None
runpy.run_module("onnxsim", run_name="__main__")
"""
_ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
model = onnx_ir.load(sys.argv[1])
onnxscript.optimizer.optimize(model)
onnx_ir.save(model, sys.argv[2])
"""
_BASIC = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"], disabled_optimizers={})
"""
# The two steps that it takes by default. Left to take the first itself, it would load torch too.
_TRANSFORMERS = """{}
from onnxruntime.transformers.optimizer import optimize_model
optimize_model(sys.argv[2], *{}, opt_level=0).save_model_to_file(sys.argv[2])
"""

PLAIN, UNVERIFIED = "graphopt", "graphopt --no-verify"
TUNED, FOR_OPENVINO = "graphopt --target onnxruntime --tune", "graphopt --target openvino"
PEERS = ("onnxsim", "onnxslim", "onnxscript", "onnxruntime basic")
TRANSFORMERS = "onnxruntime transformers"

# Whose results are timed in each runtime.
ENTRANTS = {
    "onnxruntime": (TUNED, PLAIN, *PEERS, TRANSFORMERS),
    "openvino": (FOR_OPENVINO, PLAIN, *PEERS),
}


def graphopt(name, *more_flags):
    """A command, as a function of the model's path and the result's."""
    flags = [*name.split()[1:], *more_flags]
    return lambda source, result: ["-m", "graphopt", "optimize", source, "-o", result, *flags]


def _peer(*arguments):
    return lambda source, result: [*arguments, source, result]


def commands(model, timed_inputs):
    """By name, for the tools that are meant for this model."""
    tools = {name: graphopt(name) for name in (PLAIN, UNVERIFIED, FOR_OPENVINO)}
    tools |= {
        TUNED: graphopt(TUNED, "--inputs", timed_inputs),
        "onnxsim": _peer("-c", _ONNXSIM),
        "onnxslim": _peer("-m", "onnxslim"),
        "onnxscript": _peer("-c", _ONNXSCRIPT),
        "onnxruntime basic": _peer("-c", _BASIC.format([])),
    }
    if model.transformer:
        script = _TRANSFORMERS.format(_BASIC.format(["ConstantSharing"]), model.transformer)
        tools[TRANSFORMERS] = _peer("-c", script)
    return tools


def run_tool(command, source, result):
    """Its `seconds`, its `peak_mib`, and a `fault` or None."""
    stopwatch = [sys.executable, Path(__file__).with_name("stopwatch.py"), str(TIME_LIMIT)]
    timed = [*stopwatch, sys.executable, *command(source, result)]
    return json.loads(subprocess.run(timed, stdout=subprocess.PIPE, check=True).stdout)
