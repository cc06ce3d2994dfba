"""Loads a model in onnxruntime, in a process of its own, since a bad model can crash it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from graphopt.io import Source
from graphopt.io.text_formats import text_format
from graphopt.ir import facts
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto
from graphopt.review.checks import load_probe
from graphopt.review.findings import Fault, node_named_in
from graphopt.verification.packing import pack

_SECONDS = 300
_PYTHON_FAILED = 1
# What onnxruntime puts before the cause: codes, the file, and places in its own source.
_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h):\d+ [^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? "
)


def loads(source: Source, model: Model) -> Iterator[Fault]:
    for node in model.graph.walk():
        if node.domain == facts.TRAINING_DOMAIN:
            message = f"not loaded, as onnxruntime has no {node.op_type} (see optimize --as-step)"
            yield Fault("not-loaded", node.label, message)
            return
    if isinstance(source, ModelProto) or model.from_paddle or text_format(Path(source)):
        packed = pack(model)
        arguments, given = ["-", packed.folder], packed.message
    else:
        arguments, given = [str(Path(source).absolute())], b""
    command = [sys.executable, "-P", load_probe.__file__, *arguments]
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        yield Fault("not-loaded", "", f"onnxruntime did not load the model in {_SECONDS} s")
        return
    if done.returncode == load_probe.REFUSED:
        cause = _NOISE.sub("", " ".join(done.stdout.decode(errors="replace").split())).strip()
        yield Fault(
            "load-failure",
            node_named_in(cause, model),
            f"onnxruntime can't load the model: {cause}",
        )
    elif done.returncode == _PYTHON_FAILED:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        yield Fault("not-loaded", "", f"onnxruntime could not be started: {last}")
    elif done.returncode:
        yield Fault("load-failure", "", f"onnxruntime crashed on the model ({done.returncode})")
