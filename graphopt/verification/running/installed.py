"""The installed onnxruntime may be older than a result, which is then not at fault."""

from graphopt.ir.proto import ModelProto
from graphopt.measure.protos import opset_of
from graphopt.runtimes import OrtSession
from graphopt.targets import ONNXRUNTIME, onnxruntime_of
from graphopt.verification.task import CannotVerify


def require_new_enough(result: ModelProto) -> None:
    installed = onnxruntime_of(OrtSession.version())
    opset = opset_of(result)
    if installed is not ONNXRUNTIME and opset > installed.newest_opset:
        raise CannotVerify(
            f"the installed onnxruntime {installed.version} loads no opset {opset}; "
            f"--target onnxruntime:{installed.version} makes a result that it loads"
        )
