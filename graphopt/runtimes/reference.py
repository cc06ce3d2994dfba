"""`onnx.reference`, for operators that no other runtime has, such as the training optimizers."""

from importlib import import_module
from typing import Any

import numpy as np

from graphopt.ir import dtypes
from graphopt.runtimes.session import Mode, Openable, Session, Values


class ReferenceSession(Session):
    name, module = "onnx.reference", "onnx"
    optimizes = False

    @classmethod
    def prepare(cls) -> None:
        import_module("onnx.reference")

    def _open(self, model: Openable, mode: Mode) -> None:
        from onnx.reference import ReferenceEvaluator

        proto = model.whole()
        self._types = {value.name: value.type.tensor_type.elem_type for value in proto.graph.input}
        self._evaluator = ReferenceEvaluator(proto)
        self.inputs, self.outputs = list(self._types), [value.name for value in proto.graph.output]

    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]:
        for name, value in feeds.items():
            if isinstance(value, np.ndarray) and self._types[name]:
                feeds[name] = value.astype(dtypes.to_numpy(self._types[name]), copy=False)
        with np.errstate(all="ignore"):
            return [_native(result) for result in self._evaluator.run(names, feeds)]


def _native(result: Any) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = np.asarray(result)
    if array.dtype.kind in "USO":
        return array.astype(object)
    return array.astype(np.float32) if dtypes.is_exotic(dtypes.from_numpy(array.dtype)) else array
