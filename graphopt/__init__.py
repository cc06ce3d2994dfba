"""graphopt optimizes ONNX and PaddlePaddle models, and verifies the result.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported on first use, so that `import graphopt` stays quick.
_HOMES = {
    "errors": ["GraphoptError"],
    "job": ["Report", "Result", "optimize"],
    "job.verifying": ["verify"],
    "verification": ["Verification"],
    "review": ["Change", "Finding", "check", "diff"],
    "serving": ["TableSession"],
    "ir.builder": ["Builder"],
    "ir.graph": ["Node", "Value"],
    "ir.rules": ["rule"],
    "passes": ["Pass"],
}

if TYPE_CHECKING:
    from graphopt.errors import GraphoptError as GraphoptError
    from graphopt.ir.builder import Builder as Builder
    from graphopt.ir.graph import Node as Node
    from graphopt.ir.graph import Value as Value
    from graphopt.ir.rules import rule as rule
    from graphopt.job import Report as Report
    from graphopt.job import Result as Result
    from graphopt.job import optimize as optimize
    from graphopt.job.verifying import verify as verify
    from graphopt.passes import Pass as Pass
    from graphopt.review import Change as Change
    from graphopt.review import Finding as Finding
    from graphopt.review import check as check
    from graphopt.review import diff as diff
    from graphopt.serving import TableSession as TableSession
    from graphopt.verification import Verification as Verification
else:
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"graphopt.{home}"), name)
        raise AttributeError(f"module 'graphopt' has no attribute {name!r}")
