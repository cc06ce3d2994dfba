"""The one door to the runtimes: nothing else imports one. Each is imported on first use."""

from graphopt.runtimes.onnxruntime import OrtSession
from graphopt.runtimes.reference import ReferenceSession
from graphopt.runtimes.session import Mode, Openable, Refused, Session, Values

__all__ = ["Mode", "Openable", "OrtSession", "ReferenceSession", "Refused", "Session", "Values"]
