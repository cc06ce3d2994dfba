"""OpenVINO, on the CPU."""

import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.runtimes.session import Mode, Openable, Session, Values

_CONVERTER = "openvino.tools.ovc"
# Where the processor can, it computes in bfloat16 or float16, and rounds what meets narrow weights.
_EXACT: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}


@cache
def _library() -> Any:
    """Its converter sends a telemetry event on import. The rest does without it, and sends none."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_CONVERTER, None)
    try:
        import openvino
    finally:
        if modules[_CONVERTER] is None:
            del modules[_CONVERTER]
    return openvino


class OpenVinoSession(Session):
    name = module = "openvino"
    _noise = r"(Exception from|Check '.*?' failed at) \S+:\d+: ?"
    _counts_time = False

    @classmethod
    def prepare(cls) -> None:
        _library()

    @classmethod
    def profile(cls, model: Openable, feeds: Values, runs: int, threads: int) -> dict[str, float]:
        session, seconds = _ProfilingSession(model, threads=threads), Counter[str]()
        for _ in range(runs):
            session.run(feeds)
        for node in session._request.profiling_info:  # each is a mean over the runs
            seconds[node.node_type] += node.real_time.total_seconds()
        return {op: time for op, time in seconds.items() if time}

    def _open(self, model: Openable, mode: Mode) -> None:
        settings = {"INFERENCE_NUM_THREADS": self.threads, "PERF_COUNT": self._counts_time}
        settings |= {"ENABLE_CPU_PINNING": False} | ({} if mode is Mode.DEPLOYED else _EXACT)
        core, content = _library().Core(), model.content
        # It chooses its reader by the end of a file's name.
        by_path = isinstance(content, Path) and content.suffix == ".onnx"
        read = core.read_model(content if by_path else model.whole().SerializeToString())
        self._request = core.compile_model(read, "CPU", settings).create_infer_request()
        self.inputs = [name for port in read.inputs for name in port.names]
        self.outputs = [name for port in read.outputs for name in port.names]

    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]:
        results = self._request.infer(feeds)
        return [np.asarray(results[name]) for name in names]


class _ProfilingSession(OpenVinoSession):
    _counts_time = True
