"""Asks onnx's checker about a model, without the model's weights."""

import sys
from types import ModuleType

from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto, TensorProto, part_of_onnx
from graphopt.ir.to_proto import model_to_proto

_NATIVE = "onnx.onnx_cpp2py_export"


def complaint(proto: ModelProto) -> str | None:
    checker = _native_onnx().checker
    try:
        checker.check_model(proto.SerializeToString())
    except (checker.ValidationError, ValueError, RuntimeError) as error:
        return " ".join(str(error).replace("==> Context:", "").split())
    return None


def without_weights(model: Model) -> ModelProto:
    return model_to_proto(model, lambda _, message: leave_out(message))


def leave_out(message: TensorProto) -> None:
    """To onnx's checker, a location that starts with # is data held elsewhere in memory."""
    message.data_location = TensorProto.EXTERNAL
    del message.external_data[:]
    message.external_data.add(key="location", value="#weights")


def _native_onnx() -> ModuleType:
    """onnx's compiled part alone, which loaded in 0.01 s where `import onnx` took 0.95 s."""
    if _NATIVE not in sys.modules:
        # It can be loaded only once, so a later `import onnx` must find it.
        sys.modules[_NATIVE] = part_of_onnx(_NATIVE)
    return sys.modules[_NATIVE]
