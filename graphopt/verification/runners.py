"""Runs a program in onnxruntime, with its optimizations off, or in onnx.reference."""

import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

from graphopt.ir import dtypes
from graphopt.ir.proto import AttributeProto, GraphProto, ModelProto
from graphopt.verification.messages import copied, defaulted
from graphopt.verification.programs import Program

Values = dict[str, Any]  # arrays; lists and dicts for sequences and maps

_THREADS = min(4, os.cpu_count() or 1)
_YEAR = 3e7  # seconds; a timer takes no infinity
_AS_FLOAT = "#float"
_READABLE = {f"tensor({dtypes.name(dtype)})" for dtype in (*dtypes.NATIVE, dtypes.STRING)}
_OUT_OF_RESOURCES = ("bad_alloc", "Failed to allocate", "MemoryError", "terminate flag")


class Refused(Exception):
    """The runtime can't load a model, or can't run it on these inputs."""

    def __init__(self, error: BaseException) -> None:
        text = " ".join(str(error).split()) or type(error).__name__
        self.out_of_resources = any(sign in f"{error!r}" for sign in _OUT_OF_RESOURCES)
        if self.out_of_resources:
            text = "it ran out of time" if "terminate" in text else "it needs too much memory"
        # onnxruntime puts codes and places in its own source before the cause.
        text = text.split(" : ", 3)[-1] if text.startswith("[ONNXRuntimeError]") else text
        super().__init__(text if len(text) <= 300 else f"{text[:140]} ... {text[-155:]}")


class Runner:
    """Gives a program's outputs, and the interior values that are `watched`."""

    name: str

    def __init__(self, program: Program, watched: Iterable[str] = ()) -> None:
        proto = copied(program.proto)
        self.outputs = list(dict.fromkeys(program.outputs))
        listed = set(self.outputs)
        self.watched = [name for name in watched if name not in listed]
        for name in self.watched:
            proto.graph.output.add(name=name)
        self.inputs = {value.name for value in proto.graph.input}
        self.required = self.inputs - defaulted(proto.graph)
        try:
            self._load(proto, program.folder)
        except Exception as error:  # both runtimes raise classes of every kind
            raise Refused(error) from error

    def run(self, feeds: Mapping[str, Any], seconds: float) -> Values:
        """Feeds that the program has no input for are left out."""
        taken = {name: value for name, value in feeds.items() if name in self.inputs}
        try:
            return dict(zip(self.outputs + self.watched, self._run(taken, seconds), strict=True))
        except Exception as error:
            raise Refused(error) from error

    def _load(self, proto: ModelProto, folder: str) -> None:
        raise NotImplementedError

    def _run(self, feeds: Values, seconds: float) -> list[Any]:
        raise NotImplementedError


class OrtRunner(Runner):
    name = "onnxruntime"

    def _load(self, proto: ModelProto, folder: str) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = _THREADS
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        # Reuse trusts declared shapes, and what is watched changes which buffers it takes.
        options.enable_mem_reuse = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")
        if folder:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, folder)
        self.cast_inputs, self.cast_outputs = _float_interface(proto.graph)
        data = proto.SerializeToString()
        self.session = ort.InferenceSession(data, options, ["CPUExecutionProvider"])
        self.session.disable_fallback()
        types = {output.name: output.type for output in self.session.get_outputs()}
        self.watched = [name for name in self.watched if types[name] in _READABLE]

    def _run(self, feeds: Values, seconds: float) -> list[Any]:
        names = [n + _AS_FLOAT * (n in self.cast_outputs) for n in self.outputs + self.watched]
        feeds = {n + _AS_FLOAT * (n in self.cast_inputs): value for n, value in feeds.items()}
        options = ort.RunOptions()
        options.log_severity_level = 4
        timer = threading.Timer(min(seconds, _YEAR), setattr, (options, "terminate", True))
        timer.start()
        try:
            return list(self.session.run(names, feeds, options))
        finally:
            timer.cancel()


class ReferenceRunner(Runner):
    name = "onnx.reference"

    def _load(self, proto: ModelProto, folder: str) -> None:
        from onnx.reference import ReferenceEvaluator

        from graphopt.ir.to_proto import model_to_proto
        from graphopt.verification.packing import unpack

        self.types = {value.name: value.type.tensor_type.elem_type for value in proto.graph.input}
        self.evaluator = ReferenceEvaluator(model_to_proto(unpack(proto, folder)))

    def _run(self, feeds: Values, seconds: float) -> list[Any]:
        for name, value in feeds.items():
            if isinstance(value, np.ndarray) and self.types[name]:
                feeds[name] = value.astype(dtypes.to_numpy(self.types[name]), copy=False)
        with np.errstate(all="ignore"):
            results = self.evaluator.run(self.outputs + self.watched, feeds)
        return [_native(result) for result in results]


def is_exotic(dtype: int) -> bool:
    """Whether numpy lacks the type, so that its values travel as float."""
    return dtype >= dtypes.BFLOAT16


def _native(result: Any) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = np.asarray(result)
    if array.dtype.kind in "USO":
        return array.astype(object)
    return array.astype(np.float32) if is_exotic(dtypes.from_numpy(array.dtype)) else array


def _float_interface(graph: GraphProto) -> tuple[set[str], set[str]]:
    """Cast the exotic inputs and outputs from and to float. Returns the names of both."""

    def cast(source: str, target: str, dtype: int) -> None:
        node = graph.node.add(op_type="Cast", input=[source], output=[target])
        node.attribute.add(name="to", type=AttributeProto.INT, i=dtype)

    inputs: set[str] = set()
    outputs: set[str] = set()
    weights = defaulted(graph)
    for value in graph.input:
        declared = value.type.tensor_type
        if is_exotic(declared.elem_type) and value.name not in weights:
            inputs.add(value.name)
            cast(value.name + _AS_FLOAT, value.name, declared.elem_type)
            value.name, declared.elem_type = value.name + _AS_FLOAT, dtypes.FLOAT
    for value in graph.output:
        declared = value.type.tensor_type
        if is_exotic(declared.elem_type):
            if value.name not in inputs | outputs:
                cast(value.name, value.name + _AS_FLOAT, dtypes.FLOAT)
            outputs.add(value.name)
            value.name, declared.elem_type = value.name + _AS_FLOAT, dtypes.FLOAT
    return inputs, outputs
