"""onnxruntime, on its CPU provider unless a caller brings another."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from graphopt.ir import dtypes
from graphopt.runtimes.session import Mode, Openable, Refused, Session, Values

_TELEMETRY_SWITCH = "ORT_DISABLE_TELEMETRY"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_THREADS = min(4, os.cpu_count() or 1)  # the stack of each counts toward a child's memory
_FATAL_ONLY = 4
_YEAR = 3e7  # seconds; a timer takes no infinity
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


@dataclass
class _RawPath:
    """It takes bytes for a model, and no text that isn't UTF-8; a file's name may be such."""

    path: Path

    def __fspath__(self) -> bytes:
        return os.fsencode(self.path)


class OrtSession(Session):
    name = "onnxruntime"
    _falls_back = False  # to another provider, and with a message on stdout

    def __init__(self, model: Openable, mode: Mode = Mode.DEPLOYED) -> None:
        _library()  # failing to import it is no refusal of the model
        super().__init__(model, mode)

    def unreadable(self) -> set[str]:
        return {each.name for each in self._session.get_outputs() if each.type not in _READABLE}

    def repeater(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        taken = {name: feeds[name] for name in self.inputs if name in feeds}
        return partial(self._session.run, None, taken)

    def _open(self, model: Openable, mode: Mode) -> None:
        options, providers = self._settings(mode)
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
        options.intra_op_num_threads = _THREADS if mode in (Mode.DEPLOYED, Mode.PLAIN) else 1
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
        timer = threading.Timer(seconds, setattr, (options, "terminate", True))
        if seconds < _YEAR:
            timer.start()
        try:
            return list(self._session.run(names, feeds, options))
        finally:
            timer.cancel()

    def _refusal(self, message: str) -> Refused:
        if "terminate flag" in message:
            return Refused("it ran out of time", out_of_resources=True)
        return Refused(_NOISE.sub("", message).strip())


class CallersOrtSession(OrtSession):
    """With the options and providers of someone who serves a model, or onnxruntime's own."""

    _falls_back = True

    def __init__(self, model: Openable, options: Any, providers: Any) -> None:
        self._options, self._providers = options, providers
        super().__init__(model)

    def _settings(self, mode: Mode) -> tuple[Any, Any]:
        return self._options or _library().SessionOptions(), self._providers
