"""onnxruntime, on its CPU provider unless a caller brings another."""

import json
import math
import os
import re
import statistics
import tempfile
import threading
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.proto import ModelProto
from graphopt.runtimes.custom_ops import IN_THIS_PROCESS
from graphopt.runtimes.session import Mode, Openable, Refused, Session, Values

_TELEMETRY_SWITCH = "ORT_DISABLE_TELEMETRY"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_THREADS = min(4, os.cpu_count() or 1)  # the stack of each counts toward a child's memory
_WITH_SUBGRAPHS = ("If", "Loop", "Scan")  # their time is that of the nodes within
_FATAL_ONLY = 4
_GLANCE = 0.02  # seconds between looks at the processor time that a run has taken
_READABLE = {f"tensor({dtypes.name(dtype)})" for dtype in (*dtypes.NATIVE, dtypes.STRING)}
# What it puts before the cause: codes, the file, and places in its own source.
_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h):\d+ [^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? "
)


@cache
def _library() -> Any:
    """It reads the switch once, on import, so the caller's environment can stay as it was."""
    chosen_by_user = _TELEMETRY_SWITCH in os.environ
    os.environ.setdefault(_TELEMETRY_SWITCH, "1")
    try:
        import onnxruntime
    finally:
        if not chosen_by_user:
            del os.environ[_TELEMETRY_SWITCH]
    return onnxruntime


def installed_kernels() -> set[tuple[str, str]]:
    """The domain and name of each operator that it runs."""
    kernels = _library().capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return {("", "Constant"), *((kernel.domain, kernel.op_name) for kernel in kernels)}


def load_library(path: str) -> None:
    """Raises GraphoptError if this is no library of custom operators."""
    try:
        _library().SessionOptions().register_custom_ops_library(path)
    except Exception as error:  # it raises classes of every kind
        cause = _NOISE.sub("", " ".join(str(error).split()))
        raise GraphoptError(f"onnxruntime can't load it as custom operators: {cause}") from error


@dataclass
class _RawPath:
    """It takes bytes for a model, and no text that isn't UTF-8; a file's name may be such."""

    path: Path

    def __fspath__(self) -> bytes:
        return os.fsencode(self.path)


class OrtSession(Session):
    name = module = "onnxruntime"
    _falls_back = False  # to another provider, and with a message on stdout

    @classmethod
    def prepare(cls) -> None:
        _library()

    @classmethod
    def channel_block(cls) -> int | None:
        """Its reorder fills up a block. That operator exists only where it has blocks."""
        model = ModelProto(ir_version=7)
        model.opset_import.add(domain=_BLOCKED_DOMAIN, version=1)
        graph = model.graph
        graph.node.add(op_type="ReorderInput", domain=_BLOCKED_DOMAIN, input=["x"], output=["y"])
        graph.input.add(name="x").type.tensor_type.elem_type = dtypes.FLOAT
        graph.output.add(name="y")
        try:
            session = cls(Openable(model.SerializeToString()), Mode.PLAIN)
        except Refused:
            return None
        return int(session.run({"x": np.zeros((1, 4, 1, 1), np.float32)})["y"].size)

    @classmethod
    def profile(cls, model: Openable, feeds: Values, runs: int, threads: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            session = _ProfilingSession(model, threads, folder)
            for _ in range(runs):
                session.run(feeds)
            events = json.loads(Path(session._session.end_profiling()).read_bytes())
        starts = sorted(each["ts"] for each in events if each["name"] == "model_run")
        seconds: dict[str, list[float]] = defaultdict(lambda: [0.0] * runs)
        for event in events:
            op = event["args"].get("op_name") if event["name"].endswith("_kernel_time") else None
            if op and op not in _WITH_SUBGRAPHS:
                seconds[op][bisect(starts, event["ts"]) - 1] += event["dur"] / 1e6
        # The first run also allocates.
        return {op: statistics.median(by_run[1:]) for op, by_run in seconds.items()}

    def unreadable(self) -> set[str]:
        return {each.name for each in self._session.get_outputs() if each.type not in _READABLE}

    def repeater(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        taken = {name: feeds[name] for name in self.inputs if name in feeds}
        return partial(self._session.run, None, taken)

    def _open(self, model: Openable, mode: Mode) -> None:
        options, providers = self._settings(mode)
        for library in IN_THIS_PROCESS:
            options.register_custom_ops_library(library)
        if model.folder:
            options.add_session_config_entry(_WEIGHTS_FOLDER, os.fsencode(model.folder))
        content = _RawPath(model.content) if isinstance(model.content, Path) else model.content
        session = _library().InferenceSession(
            content, options, providers, enable_fallback=self._falls_back
        )
        fed = (*session.get_inputs(), *session.get_overridable_initializers())
        self._session, self.inputs = session, [each.name for each in fed]
        self.outputs = [each.name for each in session.get_outputs()]

    def _settings(self, mode: Mode) -> tuple[Any, Any]:
        ort = _library()
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = _THREADS if mode is Mode.PLAIN else self.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if mode in (Mode.PLAIN, Mode.REPRODUCIBLE):
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Reuse trusts declared shapes, and what is watched changes which buffers it takes.
            options.enable_mem_reuse = False
            options.enable_mem_pattern = False
            # Folding opens one session after another, and malloc would keep what each one frees.
            options.enable_cpu_mem_arena = mode is Mode.REPRODUCIBLE
            options.add_session_config_entry("session.disable_prepacking", "1")
        return options, ["CPUExecutionProvider"]

    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]:
        options = _library().RunOptions()
        options.log_severity_level = _FATAL_ONLY
        is_done, end = threading.Event(), time.process_time() + seconds

        def watch() -> None:
            while not is_done.wait(_GLANCE):
                options.terminate = time.process_time() > end

        if seconds < math.inf:
            threading.Thread(target=watch, daemon=True).start()
        try:
            return list(self._session.run(names, feeds, options))
        finally:
            is_done.set()

    def _refusal(self, message: str) -> Refused:
        if "terminate flag" in message:
            return Refused("it ran out of time", out_of_resources=True)
        return Refused(_NOISE.sub("", message).strip())


class _ProfilingSession(OrtSession):
    def __init__(self, model: Openable, threads: int, folder: str) -> None:
        self._folder = folder
        super().__init__(model, threads=threads)

    def _settings(self, mode: Mode) -> tuple[Any, Any]:
        options, providers = super()._settings(mode)
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(self._folder, "profile")
        return options, providers


class CallersOrtSession(OrtSession):
    """With the options and providers of someone who serves a model, or onnxruntime's own."""

    _falls_back = True

    def __init__(self, model: Openable, options: Any, providers: Any) -> None:
        self._options, self._providers = options, providers
        super().__init__(model)

    def _settings(self, mode: Mode) -> tuple[Any, Any]:
        return self._options or _library().SessionOptions(), self._providers
