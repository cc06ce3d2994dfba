"""The one door to the runtimes: nothing else imports one. Each is imported on first use."""

from graphopt.errors import GraphoptError
from graphopt.ir.target import Target
from graphopt.runtimes.genai import Genai
from graphopt.runtimes.onnxruntime import OrtSession
from graphopt.runtimes.opencv import OpenCvSession
from graphopt.runtimes.openvino import OpenVinoSession
from graphopt.runtimes.reference import ReferenceSession
from graphopt.runtimes.session import Mode, Openable, Refused, RunFailed, Session, Values

__all__ = [
    "RUNTIMES",
    "Genai",
    "Mode",
    "Openable",
    "OrtSession",
    "ReferenceSession",
    "Refused",
    "RunFailed",
    "Session",
    "Values",
    "installed_runtime",
]

RUNTIMES: dict[str, type[Session]] = {
    each.name: each for each in (OrtSession, OpenVinoSession, OpenCvSession)
}


def installed_runtime(target: Target, purpose: str) -> type[Session]:
    """For work that can't be done without it."""
    runtime = RUNTIMES[target.name]
    if not runtime.is_installed():
        raise GraphoptError(f"{purpose} runs the model, but {runtime.absence()}")
    return runtime
